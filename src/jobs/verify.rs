//! The `verify` job. It is planned as the copy that would mend the destination.

use super::session::Session;
use super::{Endpoints, StepContext, replicate_faults};
use crate::engine::Result;
use crate::engine::plan::Purpose;
use crate::model::fault::Fault;
use crate::model::template::Lookup;
use crate::model::verify::Verify;

pub fn purpose(job: &Verify) -> Purpose {
    if job.repairs() { Purpose::Repair } else { Purpose::Verify }
}

pub fn check(job: &Verify, endpoints: &Endpoints, lookup: Lookup<'_>) -> Vec<Fault> {
    let mut faults = replicate_faults::check(&job.as_copy(), endpoints, purpose(job), lookup);
    if job.state_schema.is_some() && !job.repairs() {
        faults.push(Fault::new("/state_schema", "`state_schema` needs `repair`, without which nothing is written"));
    }
    faults
}

/// A repair compares again, in the snapshot that it copies from, the groups of tables in which something differed.
pub async fn run(job: &Verify, context: StepContext) -> Result<()> {
    let copy = job.as_copy();
    let mut session = Session::open(&copy, context, purpose(job)).await?;
    let result = match session.verify().await {
        Ok(true) => session.copy(Purpose::Repair).await,
        compared => compared.map(drop),
    };
    session.close().await;
    result
}
