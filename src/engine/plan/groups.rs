//! Finds the tables that foreign keys or inheritance tie together, in the source or in the destination.

use std::collections::{BTreeMap, HashMap};

use super::Candidate;
use crate::engine::catalog::{Capabilities, Medium};
use crate::model::table::Dependent;
use crate::model::table_name::TableName;

pub(super) fn tie(candidates: Vec<Candidate>, destination: &Capabilities) -> Vec<Vec<Candidate>> {
    if destination.medium == Medium::Dataset && !candidates.is_empty() {
        return vec![candidates];
    }
    let fold = |table: &TableName| (table.schema.clone(), (destination.fold_table)(&table.name));
    let (mut by_source, mut by_target) = (HashMap::new(), HashMap::new());
    for (index, candidate) in candidates.iter().enumerate() {
        by_target.insert(fold(&candidate.selected.into), index);
        if let Some(name) = candidate.selected.table() {
            by_source.entry(name).or_insert(index);
        }
    }

    let mut leaders: Vec<_> = (0..candidates.len()).collect();
    for (index, candidate) in candidates.iter().enumerate() {
        let in_source = candidate.source.iter().flat_map(|table| &table.foreign_keys);
        let in_destination = candidate.existing.iter().flatten().flat_map(|table| &table.foreign_keys);
        let parents = in_source
            .filter_map(|key| by_source.get(&key.parent))
            .chain(in_destination.filter_map(|key| by_target.get(&fold(&key.parent))));
        let own_children =
            candidate.source.iter().flat_map(|table| &table.descendants).filter_map(|child| by_source.get(child));
        let their_children = candidate.existing.iter().flatten().flat_map(|table| &table.descendants);
        let referring =
            candidate.existing.iter().flatten().flat_map(|table| &table.dependents).filter_map(Dependent::child);
        let others = their_children.chain(referring).filter_map(|child| by_target.get(&fold(child)));
        for &parent in parents.chain(own_children).chain(others) {
            let (one, other) = (leader(&mut leaders, index), leader(&mut leaders, parent));
            leaders[one.max(other)] = one.min(other);
        }
    }

    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (index, candidate) in candidates.into_iter().enumerate() {
        groups.entry(leader(&mut leaders, index)).or_default().push(candidate);
    }
    groups.into_values().collect()
}

fn leader(leaders: &mut [usize], mut member: usize) -> usize {
    while leaders[member] != member {
        leaders[member] = leaders[leaders[member]];
        member = leaders[member];
    }
    member
}
