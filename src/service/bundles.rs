//! Exporting a pipeline as a file, and making one from a file.

use std::collections::BTreeSet;

use indexmap::IndexMap;
use uuid::Uuid;

use super::pipelines::find;
use super::validation::guard_scripts;
use super::versions::find_version;
use super::{Caller, Error, Integrator, Result, Service, Viewer, jobs};
use crate::jobs::Setting;
use crate::model::bundle::{FORMAT_VERSION, ImportQuery, NeededConnection, PipelineFile};
use crate::model::fault::{Fault, child_pointer};
use crate::model::name::{NAME_RULE, is_name};
use crate::model::now;
use crate::model::pipeline::{NewPipeline, Pipeline};
use crate::model::schedule::Timing;
use crate::model::snapshot::Resolved;
use crate::model::step::{Action, Control};

/// Renames by the file's own map and the query's, and returns what is wrong with those.
fn rename(names: Vec<&mut String>, mut map: IndexMap<String, String>, pairs: &[String], pointer: &str) -> Vec<Fault> {
    let (known, mut faults): (BTreeSet<_>, _) = (names.iter().map(|name| (**name).clone()).collect(), Vec::new());
    for pair in pairs {
        // A name may hold `=` itself.
        let cuts = pair.match_indices('=').map(|(at, _)| (&pair[..at], &pair[at + 1..]));
        match cuts.clone().find(|(old, _)| known.contains(*old)).or(cuts.clone().next()) {
            Some((old, new)) => _ = map.insert(old.to_owned(), new.to_owned()),
            None => faults.push(Fault::new(pointer, "write it as old=new")),
        }
    }
    for (old, new) in &map {
        let unknown = (!known.contains(old)).then(|| format!("the file uses nothing named \"{old}\""));
        let problem =
            unknown.or((new.is_empty() || new.chars().count() > 255 || !is_name(new)).then(|| NAME_RULE.into()));
        faults.extend(problem.map(|problem| Fault::new(child_pointer(pointer, old), problem)));
    }
    for name in names {
        *name = map.get(name).unwrap_or(name).clone();
    }
    faults
}

fn apply_maps(file: &mut PipelineFile, query: &ImportQuery) -> Vec<Fault> {
    let (connection_map, job_map) = (std::mem::take(&mut file.connection_map), std::mem::take(&mut file.job_map));
    let (mut connections, mut jobs) = (Vec::new(), Vec::new());
    for spec in &mut file.jobs {
        connections.extend(spec.job.connections_mut());
        jobs.push(&mut spec.name);
    }
    let mut steps: Vec<_> = file.definition.steps.iter_mut().collect();
    while let Some(step) = steps.pop() {
        match &mut step.action {
            Action::Inline(job) => connections.extend(job.connections_mut()),
            Action::Control(Control::Job(used)) => jobs.push(&mut used.job),
            Action::Control(Control::Parallel(parallel)) => steps.extend(parallel.branches.iter_mut().flatten()),
        }
    }
    [
        rename(connections, connection_map, &query.connection_map, "/connection_map"),
        rename(jobs, job_map, &query.job_map, "/job_map"),
    ]
    .concat()
}

impl Service {
    pub async fn export_pipeline(
        &self,
        caller: &Caller<Viewer>,
        key: &str,
        version: Option<u32>,
    ) -> Result<PipelineFile> {
        let mut db = self.store.read().await?;
        let pipeline = find(&mut db, caller, key).await?;
        let mut definition = find_version(&mut db, &pipeline, &version.unwrap_or(pipeline.summary.version).to_string())
            .await?
            .definition;
        definition.each_step(|step| step.id = None);
        let (jobs, mut connections) = (db.jobs_of(caller.workspace, &definition).await?, Vec::new());
        for name in Resolved::new(pipeline.summary.id, definition.clone(), &jobs).definition.connection_names() {
            let found = db.connection(caller.workspace, name).await?;
            connections.extend(
                found.map(|stored| NeededConnection { name: name.to_owned(), kind: stored.connection.settings.kind() }),
            );
        }
        Ok(PipelineFile {
            acequia: Some(FORMAT_VERSION),
            settings: pipeline.summary.run_settings(),
            visibility: pipeline.summary.visibility,
            schedule: Some(pipeline.summary.schedule).filter(|schedule| schedule.timing != Timing::Manual),
            name: pipeline.summary.name,
            description: pipeline.summary.description,
            connections,
            jobs: jobs.into_iter().map(|job| job.spec).collect(),
            definition,
            connection_map: IndexMap::new(),
            job_map: IndexMap::new(),
        })
    }

    /// A job that the workspace has already, under the same name and doing the same, is used as it is.
    pub async fn import_pipeline(
        &self,
        caller: &Caller<Integrator>,
        mut file: PipelineFile,
        query: ImportQuery,
    ) -> Result<Pipeline> {
        let mut faults = apply_maps(&mut file, &query);
        let PipelineFile { name, description, settings, visibility, schedule, jobs: specs, definition, .. } = file;
        let schedule = schedule.unwrap_or_default();
        let anchored = schedule.clone().following(&schedule, now());
        let schedule = anchored.map_err(|fault| faults.push(fault.under("/schedule"))).unwrap_or(schedule);
        let mut tx = self.edit(caller).await?;
        let (mut known, mut missing) = (Vec::new(), Vec::new());
        for (index, spec) in specs.iter().enumerate() {
            let (pointer, job) = (format!("/jobs/{index}"), jobs::unsaved(spec.clone(), None));
            guard_scripts(caller, &Resolved::default(), &Resolved::alone(&job))?;
            let mut refuse = |problem: String| faults.push(Fault::new(format!("{pointer}/name"), problem));
            match tx.job(caller.workspace, &spec.name).await? {
                _ if specs[..index].iter().any(|earlier| earlier.name == spec.name) => {
                    refuse("an earlier job has this name too".into())
                }
                Some(own) if (&own.spec.job, own.spec.limits) == (&spec.job, spec.limits) => known.push(own),
                Some(_) => refuse(format!(
                    "the workspace has another job named \"{}\"; rename this one with `job_map`",
                    spec.name
                )),
                None => missing.push(spec.clone()),
            }
            faults.extend(self.job_faults(&mut tx, caller, &job).await?.into_iter().map(|fault| fault.under(&pointer)));
            known.push(job);
        }
        known.extend(tx.jobs_of(caller.workspace, &definition).await?);
        let resolved = Resolved::new(Uuid::nil(), definition.clone(), &known);
        guard_scripts(caller, &Resolved::default(), &resolved)?;
        let in_definition = self.faults_of(&mut tx, caller, &resolved, Setting::Pipeline).await?;
        let is_news = |fault: &Fault| {
            !fault.pointer.ends_with("/job") || faults.iter().all(|own| !fault.detail.ends_with(&own.detail))
        };
        let in_definition: Vec<_> =
            in_definition.into_iter().filter(is_news).map(|fault| fault.under("/definition")).collect();
        Error::unless_empty([faults, in_definition].concat())?;

        for spec in missing {
            self.add_job(&mut tx, caller, spec, None).await?;
        }
        let new = NewPipeline { name: query.name.unwrap_or(name), description, settings, visibility, definition };
        let pipeline = self.add_pipeline(&mut tx, caller, new, &schedule, "imported").await?;
        tx.commit().await?;
        Ok(pipeline)
    }
}
