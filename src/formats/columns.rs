//! Makes one table of the files of a stream. Columns match by name, and take a type that every value survives.

use indexmap::IndexMap;

use super::profile::Seen;
use super::survey::{Evidence, Layout, Survey};
use super::verdict::{Context, Spelling, Verdict};
use crate::engine::files::{INFERRED, Wishes, spells_alike};
use crate::engine::value::holds;
use crate::engine::{Error, Result};
use crate::model::name::quoted_list;
use crate::model::table::Column;
use crate::model::types::{Digits, LogicalType, NativeType};

/// Where one file has a column, and how it is read there.
#[derive(Debug, Clone, Copy)]
pub struct Source {
    pub place: usize,
    /// Absent where the file declares its types.
    pub spelling: Option<Spelling>,
    /// The type that its values have in this file alone.
    pub own: Option<LogicalType>,
}

/// One file's sources, by the names of the table's columns.
#[derive(Debug, Clone, Default)]
pub struct Mapping {
    pub(super) sources: IndexMap<String, Source>,
    /// It has quotes around every field, so `""` is its only way to write nothing.
    pub(super) is_all_quoted: bool,
}

pub struct Settled {
    pub columns: Vec<Column>,
    /// For each file.
    pub mappings: Vec<Mapping>,
    pub warnings: Vec<String>,
}

/// A column in one of the files.
struct Sighting {
    file: usize,
    source: Source,
    doubts: [Option<String>; 2],
}

pub fn within(prefix: &str, error: Error) -> Error {
    Error::new(error.kind, format!("{prefix}{error}"))
}

fn same_name(one: &str, other: &str) -> bool {
    one.to_lowercase() == other.to_lowercase()
}

/// Each file comes with what messages about it start with.
pub fn settle(files: &[(&str, &Survey)], wishes: &Wishes) -> Result<Settled> {
    let (mut sighted, mut mappings) = (IndexMap::<String, Vec<Sighting>>::new(), Vec::new());
    for (file, (label, survey)) in files.iter().enumerate() {
        let named = names(survey).map_err(|error| within(label, error))?;
        let profiles = || {
            survey
                .columns
                .iter()
                .filter_map(|(_, evidence)| if let Evidence::Values(profile) = evidence { Some(profile) } else { None })
        };
        let delimiter = if let Layout::Csv(dialect) = survey.layout { Some(dialect.delimiter) } else { None };
        let context = Context {
            seen: profiles().map(|profile| profile.testimony()).collect(),
            delimiter,
            options: &wishes.options.reading,
        };
        for (name, place) in &named {
            if wishes.columns.as_ref().is_some_and(|wanted| !wanted.iter().any(|own| same_name(own, name))) {
                continue;
            }
            let (own, spelling, doubts) = match &survey.columns[*place].1 {
                Evidence::Declared(logical) => {
                    (logical.clone().map_err(|error| within(label, error))?, None, [None, None])
                }
                Evidence::Values(profile) => {
                    let Verdict { logical, spelling, doubts } = profile.verdict(context);
                    (logical, Some(spelling), doubts)
                }
            };
            let is_respelled = |known: &&String| !named.contains_key(*known) && same_name(known, name);
            let known = if sighted.contains_key(name) { None } else { sighted.keys().find(is_respelled).cloned() };
            sighted.entry(known.unwrap_or(name.clone())).or_default().push(Sighting {
                file,
                source: Source { place: *place, spelling, own },
                doubts,
            });
        }
        let is_all_quoted =
            survey.rules.quotes_idly && profiles().all(|profile| !profile.seen.contains(Seen::UNQUOTED));
        mappings.push(Mapping { sources: IndexMap::new(), is_all_quoted });
    }

    let (mut columns, mut warnings) = (Vec::new(), Vec::new());
    for (name, sightings) in &sighted {
        let column = column(name, sightings, wishes);
        for Sighting { file, source, doubts: [as_numbers, as_dates] } in sightings {
            let doubt = as_numbers
                .as_ref()
                .filter(|_| column.logical.is_number())
                .or(as_dates.as_ref().filter(|_| column.logical.has_date()));
            if let Some(doubt) = doubt {
                return Err(within(
                    files[*file].0,
                    Error::in_column(name, format!("{doubt}, or make it text with `types`")),
                ));
            }
            mappings[*file].sources.insert(name.clone(), *source);
        }
        let stray =
            sightings.iter().find_map(|Sighting { file, source, .. }| match &files[*file].1.columns[source.place].1 {
                Evidence::Values(profile) => Some((files[*file].0, profile.stray_text(files[*file].1.rows)?)),
                Evidence::Declared(_) => None,
            });
        let was_text = wishes.existing.iter().any(|own| own.name == *name && own.logical == LogicalType::TEXT);
        if let Some((label, line)) =
            stray.filter(|_| column.logical == LogicalType::TEXT && column.native.shape == INFERRED && !was_text)
        {
            warnings.push(format!("{label}the column \"{name}\" is text, since line {line} has neither a number nor a date; see `null_text` and `types`"));
        }
        let lacking = files
            .iter()
            .zip(&mappings)
            .find(|((_, survey), mapping)| survey.rows > 0 && !mapping.sources.contains_key(name));
        warnings.extend(lacking.map(|((label, _), _)| {
            format!("{label}it lacks the column \"{name}\", which is NULL for each file that does")
        }));
        columns.push(column);
    }
    let unused =
        quoted_list(wishes.options.types.keys().filter(|name| !sighted.keys().any(|own| same_name(own, name))));
    warnings.extend((!unused.is_empty()).then(|| format!("`types` has {unused}, which is not among its columns")));
    // A file without rows, such as `[]`, may not show its columns. It then stands for the table as it is.
    if !files.is_empty() && files.iter().all(|(_, survey)| survey.rows == 0 && survey.columns.is_empty()) {
        columns.extend(wishes.existing.iter().map(|existing| column(&existing.name, &[], wishes)));
    }
    Ok(Settled { columns, mappings, warnings })
}

/// With their places. A column with neither a name nor a value is left out.
fn names(survey: &Survey) -> Result<IndexMap<String, usize>> {
    let mut named = IndexMap::new();
    for (place, (name, evidence)) in survey.columns.iter().enumerate() {
        let name = match evidence {
            Evidence::Values(profile)
                if name.is_empty() && profile.is_empty() && survey.options.header_row != Some(0) =>
            {
                continue;
            }
            _ if name.is_empty() => format!("column_{}", place + 1),
            _ => name.clone(),
        };
        if let Some(other) = named.insert(name.clone(), place) {
            return Err(Error::refused(format!(
                "its columns {} and {} are both named \"{name}\"",
                other + 1,
                place + 1
            )));
        }
    }
    Ok(named)
}

fn column(name: &str, sightings: &[Sighting], wishes: &Wishes) -> Column {
    let found = sightings.iter().filter_map(|sighting| sighting.source.own).reduce(common);
    let is_inferred = sightings.iter().any(|sighting| sighting.source.spelling.is_some());
    let declared =
        wishes.options.types.iter().find(|(own, _)| same_name(own, name)).and_then(|(_, text)| text.parse().ok());
    let existing = wishes
        .existing
        .iter()
        .find(|own| own.name == name)
        .or_else(|| wishes.existing.iter().find(|own| same_name(&own.name, name)));
    let (logical, is_inferred) = match (declared, existing.filter(|own| own.logical != LogicalType::Any), found) {
        (Some(declared), ..) => (declared, false),
        (_, _, Some(found)) if !is_inferred => (found, false),
        (_, None, found) => (found.map_or(LogicalType::TEXT, roomy), true),
        (_, Some(old), Some(new))
            if old.was_inferred
                && wishes.may_widen
                && let Some(wider) = widened(old.logical, new) =>
        {
            (wider, true)
        }
        (_, Some(old), _) if old.logical == LogicalType::Other => (LogicalType::TEXT, false),
        (_, Some(old), _) => (old.logical, old.was_inferred),
    };
    let native = NativeType::neutral(logical);
    Column::new(name, logical, if is_inferred { NativeType { shape: INFERRED.into(), ..native } } else { native })
}

/// `None` where the type can stay, or no database could change it and keep its values.
fn widened(old: LogicalType, new: LogicalType) -> Option<LogicalType> {
    // Whole numbers are inferred as 64 bits whatever their size, and are checked one by one against a decimal.
    let stays = holds(old, new) || matches!((old, new), (LogicalType::Decimal(_), LogicalType::INT64));
    Some(roomy(common(old, new))).filter(|wider| !stays && (holds(*wider, old) || spells_alike(old, *wider)))
}

/// Leaves an inferred decimal room for the files to come, in 64 bits if that leaves it twelve whole digits.
fn roomy(logical: LogicalType) -> LogicalType {
    let LogicalType::Decimal(Some(Digits { precision, scale })) = logical else { return logical };
    let room = if precision <= 18 && scale <= 6 { 18 } else { (20 + scale).min(38) };
    LogicalType::Decimal(Some(Digits { precision: precision.max(room), scale }))
}

/// The narrowest type that holds the values of both.
fn common(one: LogicalType, other: LogicalType) -> LogicalType {
    use LogicalType as T;
    match (one, other) {
        _ if one == other => one,
        (T::Text { .. }, _) | (_, T::Text { .. }) => T::TEXT,
        _ if holds(one, other) => one,
        _ if holds(other, one) => other,
        _ if one.is_number() && other.is_number() => {
            let both = one.digits().zip(other.digits()).map(|(one, other)| one.with(other));
            T::Decimal(both.filter(|both| both.precision <= 38))
        }
        _ => T::TEXT,
    }
}
