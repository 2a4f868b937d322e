//! Lists runs at a cost that does not grow with the history.
//!
//! A filter is cut into strands: ranges of an index that hold only matching runs, in time order. One query finds where
//! each strand begins, and only those that can reach the page are read.

use serde_json::json;
use sha2::{Digest, Sha256};
use strum::VariantArray;
use uuid::Uuid;

use super::db::{Sql, sql};
use super::list::{Cursor, search_pattern};
use super::runs::{JOINED, RUN_COLUMNS, run_summary};
use super::shares::hidden;
use super::value::{Row, id_or_name, json};
use super::{Db, Error, Result, Sight, Tx};
use crate::model::connection_test::Usage;
use crate::model::history::{RunFilter, RunSort};
use crate::model::list::{ListQuery, Page};
use crate::model::run::{RunStatus, RunSummary, Trigger};
use crate::model::snapshot::Snapshot;

/// When a run was queued, and its id.
type Moment = (i64, Uuid);
/// The name in lower case and the id of a pipeline or job. Empty where the list is not sorted by them.
type Owner = (String, String);

struct Strand {
    /// A route, or the workspace.
    scope: Uuid,
    class: Option<(RunStatus, Trigger)>,
    owner: Owner,
    /// The time of its first run.
    edge: i64,
}

struct Search<'a> {
    workspace: Uuid,
    /// Present where some pipelines are hidden from this caller.
    limited_to: Option<Uuid>,
    query: &'a ListQuery<RunSort>,
    filter: &'a RunFilter,
    by_owner: bool,
    newest_first: bool,
    /// The last run of the page before.
    after: Option<(Owner, Moment)>,
}

fn or_all<T: VariantArray + Copy + PartialEq>(chosen: &[T]) -> Vec<T> {
    T::VARIANTS.iter().copied().filter(|variant| chosen.is_empty() || chosen.contains(variant)).collect()
}

impl Search<'_> {
    fn by_route(&self) -> bool {
        let RunFilter { pipeline, job, destination, .. } = self.filter;
        self.by_owner
            || self.limited_to.is_some()
            || self.query.search.is_some()
            || [pipeline, job, destination].iter().any(|keys| !keys.is_empty())
    }

    fn scope_column(&self) -> &'static str {
        if self.by_route() { "r.route_id" } else { "r.workspace_id" }
    }

    fn by_class(&self) -> bool {
        !self.filter.status.is_empty() || !self.filter.trigger.is_empty()
    }

    /// The condition on the routes `o`.
    fn routes(&self, sql: &mut Sql) -> String {
        let RunFilter { pipeline, job, destination, .. } = self.filter;
        let mut conditions = vec![format!("o.workspace_id = {}", sql.bind([self.workspace]))];
        let hidden = self.limited_to.map(|caller| hidden(&sql.bind([self.workspace]), &sql.bind([caller])));
        conditions.extend(hidden.map(|hidden| format!("o.owner_id NOT IN ({hidden})")));
        let mut keys = |keys: &[String]| (!keys.is_empty()).then(|| sql.bind(keys.iter().map(|key| id_or_name(key))));
        let owned = |(is_job, list): (u8, Option<String>)| {
            list.map(|list| format!("o.is_job = {is_job} AND (o.owner_id IN ({list}) OR o.name IN ({list}))"))
        };
        let owners = [(0, keys(pipeline)), (1, keys(job))].into_iter().filter_map(owned);
        conditions.extend(owners.reduce(|one, other| format!("({one} OR {other})")));
        conditions.extend(keys(destination).map(|list| {
            format!(
                "EXISTS (SELECT 1 FROM route_destinations d WHERE d.route_id = o.id AND (d.connection IN ({list})
                     OR d.connection IN (SELECT name FROM connections WHERE workspace_id = o.workspace_id AND id IN ({list}))))"
            )
        }));
        let search = self.query.search.as_deref().map(search_pattern);
        conditions.extend(search.map(|pattern| format!("o.name_key LIKE {} ESCAPE '!'", sql.bind([pattern]))));
        conditions.join(" AND ")
    }

    /// Further conditions on the runs `r`.
    fn period(&self, sql: &mut Sql, after: Option<Moment>) -> String {
        let bounds = [(">=", self.filter.since), ("<", self.filter.until)].into_iter();
        let mut bounds: Vec<_> =
            bounds.filter_map(|(sign, time)| Some(format!(" AND r.queued_at {sign} {}", sql.bind([time?])))).collect();
        let beyond = if self.newest_first { "<" } else { ">" };
        bounds.extend(
            after.map(|(time, id)| {
                format!(" AND (r.queued_at, r.id) {beyond} ({}, {})", sql.bind([time]), sql.bind([id]))
            }),
        );
        bounds.concat()
    }

    fn time_order(&self) -> &'static str {
        if self.newest_first { "ORDER BY r.queued_at DESC, r.id DESC" } else { "ORDER BY r.queued_at, r.id" }
    }

    /// Those that hold a run, in the order of their first ones.
    async fn strands(&self, db: &mut Db) -> Result<Vec<Strand>> {
        let (mut sql, descending) = (Sql::empty(), self.query.sort().descending);
        let (direction, onward) = if descending { (" DESC", "<=") } else { ("", ">=") };
        let mut scopes = match self.by_route() {
            true => format!("SELECT o.id, o.name_key, o.owner_id FROM run_routes o WHERE {}", self.routes(&mut sql)),
            false => {
                format!("SELECT id, name_key, id AS owner_id FROM workspaces WHERE id = {}", sql.bind([self.workspace]))
            }
        };
        let mut after = self.after.as_ref().map(|(_, moment)| *moment);
        if let Some(((name, id), _)) = self.after.clone().filter(|_| self.by_owner) {
            scopes += &format!(" AND (o.name_key, o.owner_id) {onward} ({})", sql.bind([name, id]));
            after = None;
        }
        let (mut classes, mut in_class) = (vec!["SELECT CAST(NULL AS TEXT) AS status, '' AS kind".to_owned()], "");
        if self.by_class() {
            let triggers = or_all(&self.filter.trigger);
            let with = |status: RunStatus| {
                triggers.iter().map(move |kind| format!("SELECT '{status}' AS status, '{kind}' AS kind"))
            };
            classes = or_all(&self.filter.status).into_iter().flat_map(with).collect();
            in_class = " AND r.status = c.status AND r.trigger_type = c.kind";
        }
        let (column, period, time_order) = (self.scope_column(), self.period(&mut sql, after), self.time_order());
        sql.text = format!(
            "SELECT s.*, c.*, (SELECT r.queued_at FROM runs r WHERE {column} = s.id{in_class}{period} {time_order} LIMIT 1) AS edge
             FROM ({scopes}) s, ({}) c ORDER BY {}{direction}",
            classes.join(" UNION ALL "),
            if self.by_owner { format!("s.name_key{direction}, s.owner_id") } else { "edge".into() },
        );
        let strand = |row: &Row| {
            let class = row.optional("status")?.map(|status| row.get("kind").map(|kind| (status, kind))).transpose()?;
            let owner = if self.by_owner { (row.get("name_key")?, row.get("owner_id")?) } else { Owner::default() };
            let scope = row.get("id")?;
            Ok(row.optional("edge")?.map(|edge| Strand { scope, class, owner, edge }))
        };
        Ok(db.all(sql, strand).await?.into_iter().flatten().collect())
    }

    /// The first `most` runs of these strands, which share their owner.
    async fn merge(&self, db: &mut Db, strands: &[Strand], most: usize) -> Result<Vec<Moment>> {
        let rank = |time: i64| if self.newest_first { -time } else { time };
        let mut found: Vec<Moment> = Vec::new();
        for Strand { scope, class, owner, edge } in strands {
            let reach = found.last().filter(|_| found.len() == most).map(|(time, _)| *time);
            if reach.is_some_and(|reach| rank(*edge) > rank(reach)) {
                continue;
            }
            let mut sql = Sql::empty();
            let in_class = class.map_or(String::new(), |(status, kind)| {
                format!(" AND r.status = '{status}' AND r.trigger_type = '{kind}'")
            });
            let after = self.after.as_ref().filter(|(own, _)| own == owner).map(|(_, moment)| *moment);
            let (scope, mut period) = (sql.bind([*scope]), self.period(&mut sql, after));
            let within = if self.newest_first { ">=" } else { "<=" };
            period.extend(reach.map(|reach| format!(" AND r.queued_at {within} {}", sql.bind([reach]))));
            let (column, time_order) = (self.scope_column(), self.time_order());
            sql.text = format!(
                "SELECT r.queued_at, r.id FROM runs r WHERE {column} = {scope}{in_class}{period} {time_order} LIMIT {most}"
            );
            found.extend(db.all(sql, |row| Ok((row.get("queued_at")?, row.get("id")?))).await?);
            found.sort_by(|one, other| if self.newest_first { other.cmp(one) } else { one.cmp(other) });
            found.truncate(most);
        }
        Ok(found)
    }

    async fn count(&self, db: &mut Db) -> Result<Option<u64>> {
        let mut sql = Sql::empty();
        let scope = match self.by_route() {
            true => format!("IN (SELECT o.id FROM run_routes o WHERE {})", self.routes(&mut sql)),
            false => format!("= {}", sql.bind([self.workspace])),
        };
        let (statuses, triggers) = (sql.bind(or_all(&self.filter.status)), sql.bind(or_all(&self.filter.trigger)));
        sql.text = format!(
            "SELECT count(*) AS total FROM runs r WHERE {} {scope} AND r.status IN ({statuses}) AND r.trigger_type IN ({triggers}){}",
            self.scope_column(),
            self.period(&mut sql, None),
        );
        db.one(sql, |row| row.get("total")).await
    }
}

impl Db {
    /// Sorted by pipeline, each one's runs come newest first.
    pub async fn list_runs(
        &mut self,
        sight: Sight,
        query: &ListQuery<RunSort>,
        filter: &RunFilter,
    ) -> Result<Page<RunSummary>> {
        let by_owner = query.sort().key == RunSort::Pipeline;
        let after = Cursor::of(query)?
            .map(|cursor| serde_json::from_value(cursor.1.into()).map_err(|_| Error::Cursor))
            .transpose()?;
        let (workspace, limited_to) =
            (sight.workspace, if self.hides_any(sight).await? { sight.limited_to } else { None });
        let search = Search {
            workspace,
            limited_to,
            query,
            filter,
            by_owner,
            newest_first: by_owner || query.sort().descending,
            after,
        };

        let mut found = Vec::new();
        for strands in search.strands(self).await?.chunk_by(|one, other| one.owner == other.owner) {
            let merged = search.merge(self, strands, query.limit() + 1 - found.len()).await?;
            found.extend(merged.into_iter().map(|moment| (strands[0].owner.clone(), moment)));
            if found.len() > query.limit() {
                break;
            }
        }
        let has_more = found.len() > query.limit();
        found.truncate(query.limit());
        let next_cursor = found
            .last()
            .filter(|_| has_more)
            .map(|(owner, moment)| Cursor::after(query, vec![json!(owner), json!(moment)]));

        let mut items = Vec::new();
        if !found.is_empty() {
            let mut sql = Sql::empty();
            sql.text = format!(
                "SELECT {RUN_COLUMNS} FROM {JOINED} WHERE r.id IN ({})",
                sql.bind(found.iter().map(|(_, (_, id))| *id))
            );
            items = self.all(sql, run_summary).await?;
            items.sort_by_cached_key(|run| found.iter().position(|(_, (_, id))| *id == run.id));
        }
        Ok(Page { items, next_cursor, total: if query.total { search.count(self).await? } else { None } })
    }
}

impl Tx {
    /// The route of a run with this snapshot, which is made if it is the first.
    pub(super) async fn route(&mut self, workspace: Uuid, name: &str, snapshot: &Snapshot) -> Result<Uuid> {
        let (owner, destinations) =
            (snapshot.resolved.owner, snapshot.resolved.definition.connections(Usage::Destination));
        let listed = json(&destinations)?;
        let id = Uuid::from_slice(&Sha256::digest(format!("{owner}{listed}"))[..16]).unwrap_or_default();
        let insert = "INSERT INTO run_routes (id, workspace_id, owner_id, is_job, name, name_key, destinations)
                      VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING";
        if self
            .execute(sql!(insert, id, workspace, owner, snapshot.pipeline.is_none(), name, name.to_lowercase(), listed))
            .await?
            == 1
        {
            for connection in destinations {
                self.execute(sql!(
                    "INSERT INTO route_destinations (route_id, connection) VALUES ($1, $2)",
                    id,
                    connection
                ))
                .await?;
            }
        }
        Ok(id)
    }

    pub(super) async fn rename_in_history(&mut self, owner: Uuid, name: &str) -> Result<()> {
        let rename = "UPDATE run_routes SET name = $2, name_key = $3 WHERE owner_id = $1 AND name <> $2";
        self.execute(sql!(rename, owner, name, name.to_lowercase())).await.map(drop)
    }

    pub(super) async fn delete_history(&mut self, owner: Uuid) -> Result<()> {
        self.execute(sql!("DELETE FROM run_routes WHERE owner_id = $1", owner)).await?;
        self.execute(sql!("DELETE FROM lanes WHERE id = $1", owner)).await.map(drop)
    }
}
