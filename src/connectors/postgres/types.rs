//! Maps PostgreSQL's types to and from logical ones.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde::Deserialize;
use tokio_postgres::types::Type;

use super::server::read_catalog;
use super::session::Lender;
use crate::connectors::sql::join;
use crate::engine::Result;
use crate::model::table_name::TableName;
use crate::model::types::{Digits, LogicalType, NativeType, UserType, UserTypeDefinition};

/// Types below this id are built in, and are the same on every server.
const FIRST_LOCAL_OID: i64 = 10_000;

/// A use of a type.
#[derive(Debug, Clone, Deserialize)]
pub struct TypeRef {
    pub oid: i64,
    pub modifier: i32,
    pub sql: String,
}

/// The JSON of a `TypeRef`.
pub fn type_ref(oid: &str, modifier: &str) -> String {
    format!("json_build_object('oid', {oid}::int8, 'modifier', {modifier}, 'sql', format_type({oid}, {modifier}))")
}

#[derive(Debug, Deserialize)]
struct LocalType {
    oid: i64,
    name: TableName,
    spelling: String,
    kind: LocalKind,
    extension: Option<String>,
    /// The base of a domain, the element of an array, the subtype of a range, or the fields of a composite.
    parts: Vec<TypeRef>,
    /// An enum's labels, a composite's quoted field names, or a domain's rules.
    words: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum LocalKind {
    Array,
    Domain,
    Enum,
    Composite,
    Range,
    Multirange,
    Base,
}

fn local_types_query(oids: &[i64]) -> String {
    let list = join(oids, ", ", i64::to_string);
    let (element, base, field) =
        (type_ref("t.typelem", "-1"), type_ref("t.typbasetype", "t.typtypmod"), type_ref("a.atttypid", "a.atttypmod"));
    let (subtype, range) = (type_ref("r.rngsubtype", "-1"), type_ref("d.refobjid", "-1"));
    format!(
        "SELECT json_build_object(
            'oid', t.oid::int8, 'name', json_build_object('schema', n.nspname, 'name', t.typname),
            'spelling', t.oid::regtype::text, 'kind', k.kind,
            'extension', (SELECT e.extname FROM pg_depend d JOIN pg_extension e ON e.oid = d.refobjid
                          WHERE d.classid = 'pg_type'::regclass AND d.objid = t.oid AND d.deptype = 'e' AND k.kind <> 'array'),
            'parts', coalesce(CASE k.kind
                WHEN 'array' THEN json_build_array({element})
                WHEN 'domain' THEN json_build_array({base})
                WHEN 'range' THEN (SELECT json_agg({subtype}) FROM pg_range r WHERE r.rngtypid = t.oid)
                WHEN 'multirange' THEN (SELECT json_agg({range}) FROM pg_depend d
                                        WHERE d.classid = 'pg_type'::regclass AND d.objid = t.oid AND d.deptype = 'i')
                WHEN 'composite' THEN (SELECT json_agg({field} ORDER BY a.attnum) FROM pg_attribute a
                                       WHERE a.attrelid = t.typrelid AND a.attnum > 0 AND NOT a.attisdropped) END, '[]'),
            'words', CASE k.kind
                WHEN 'enum' THEN ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder)
                WHEN 'composite' THEN ARRAY(SELECT quote_ident(attname) FROM pg_attribute
                                            WHERE attrelid = t.typrelid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
                ELSE ARRAY(SELECT 'SET NOT NULL' WHERE t.typnotnull
                           UNION ALL SELECT 'SET DEFAULT ' || pg_get_expr(t.typdefaultbin, 0) WHERE t.typdefaultbin IS NOT NULL
                           UNION ALL SELECT format('ADD CONSTRAINT %I %s', conname, pg_get_constraintdef(oid))
                                     FROM pg_constraint WHERE contypid = t.oid AND contype = 'c') END)
         FROM pg_type t JOIN pg_namespace n ON n.oid = t.typnamespace,
         LATERAL (SELECT CASE t.typtype WHEN 'd' THEN 'domain' WHEN 'e' THEN 'enum' WHEN 'c' THEN 'composite'
                             WHEN 'r' THEN 'range' WHEN 'm' THEN 'multirange'
                             ELSE CASE WHEN t.typinput = 'array_in'::regproc THEN 'array' ELSE 'base' END END AS kind) k
         WHERE t.oid IN ({list})"
    )
}

/// What one job has learnt of a database's types.
#[derive(Default)]
pub struct TypeCatalog {
    local: Mutex<HashMap<i64, LocalType>>,
    /// The shape of each type and modifier that has been resolved.
    shapes: Mutex<HashMap<(i64, i32), String>>,
}

impl TypeCatalog {
    /// Looks up these types and all that they are built from.
    pub async fn learn(&self, lender: &Lender, mut oids: Vec<i64>) -> Result<()> {
        loop {
            oids.retain(|oid| *oid >= FIRST_LOCAL_OID && !self.local.lock().contains_key(oid));
            if oids.is_empty() {
                return Ok(());
            }
            let found: Vec<LocalType> = read_catalog(lender, &local_types_query(&oids)).await?;
            oids = found.iter().flat_map(|local| &local.parts).map(|part| part.oid).collect();
            self.local.lock().extend(found.into_iter().map(|local| (local.oid, local)));
        }
    }

    /// Adds to `needed` the user types that a copy of the column needs.
    pub fn resolve(&self, used: &TypeRef, needed: &mut Vec<UserType>) -> (LogicalType, NativeType) {
        self.resolve_in(&self.local.lock(), used, needed)
    }

    pub fn shape(&self, oid: u32, modifier: i32) -> Option<String> {
        self.shapes.lock().get(&(oid.into(), modifier)).cloned()
    }

    fn resolve_in(
        &self,
        known: &HashMap<i64, LocalType>,
        used: &TypeRef,
        needed: &mut Vec<UserType>,
    ) -> (LogicalType, NativeType) {
        let (logical, native) = match known.get(&used.oid) {
            None => built_in(used),
            Some(local) => {
                let parts: Vec<_> = local.parts.iter().map(|part| self.resolve_in(known, part, needed)).collect();
                let (logical, shape, portable_binary) = local.meaning(used, &parts);
                if let Some(definition) =
                    local.definition().filter(|_| needed.iter().all(|other| other.name != local.name))
                {
                    let (name, spelling) = (local.name.clone(), local.spelling.clone());
                    needed.push(UserType { name, spelling, shape: shape.clone(), definition });
                }
                (logical, NativeType { declared: used.sql.clone(), shape, portable_binary })
            }
        };
        self.shapes.lock().insert((used.oid, used.modifier), native.shape.clone());
        (logical, native)
    }
}

impl LocalType {
    /// The logical type, the shape, and whether the binary form is portable.
    fn meaning(&self, used: &TypeRef, parts: &[(LogicalType, NativeType)]) -> (LogicalType, String, bool) {
        let inside = join(parts, ", ", |(_, native)| native.shape.clone());
        let modifier = if used.modifier < 0 { String::new() } else { format!("({})", used.modifier) };
        let shape = match (self.kind, parts) {
            (LocalKind::Domain, [(logical, base)]) => return (*logical, base.shape.clone(), base.portable_binary),
            (LocalKind::Enum, _) => return (LogicalType::Other, "enum".into(), true),
            (LocalKind::Base, _) => format!("{}{modifier}", self.name.name),
            (LocalKind::Array, _) => format!("{inside}{modifier}[]"),
            (kind, _) => format!("{kind:?}({inside})"),
        };
        (LogicalType::Other, shape, false)
    }

    fn definition(&self) -> Option<UserTypeDefinition> {
        let first = || self.parts.first().map_or(String::new(), |part| part.sql.clone());
        if let Some(extension) = &self.extension {
            return Some(UserTypeDefinition::Extension(extension.clone()));
        }
        Some(match self.kind {
            _ if self.name.schema.as_deref() == Some("information_schema") => return None,
            LocalKind::Array | LocalKind::Base => return None,
            LocalKind::Multirange => UserTypeDefinition::Implied,
            LocalKind::Enum => UserTypeDefinition::Enum(self.words.clone()),
            LocalKind::Domain => UserTypeDefinition::Domain { base: first(), rules: self.words.clone() },
            LocalKind::Range => UserTypeDefinition::Structure(format!("AS RANGE (subtype = {})", first())),
            LocalKind::Composite => {
                let fields =
                    join(self.words.iter().zip(&self.parts), ", ", |(name, part)| format!("{name} {}", part.sql));
                UserTypeDefinition::Structure(format!("AS ({fields})"))
            }
        })
    }
}

fn built_in(used: &TypeRef) -> (LogicalType, NativeType) {
    let known = u32::try_from(used.oid).ok().and_then(Type::from_oid).unwrap_or(Type::INTERNAL);
    // Modifiers of lengths and digits are stored four too high.
    let packed = (used.modifier >= 4).then(|| used.modifier - 4);
    let max_chars = packed.and_then(|length| u32::try_from(length).ok());
    let fraction = u8::try_from(used.modifier).unwrap_or(6);
    let logical = match known {
        Type::BOOL => LogicalType::Bool,
        Type::INT2 => LogicalType::INT16,
        Type::INT4 => LogicalType::INT32,
        Type::INT8 => LogicalType::INT64,
        Type::FLOAT4 => LogicalType::Float32,
        Type::FLOAT8 => LogicalType::Float64,
        // The scale is a signed number of 11 bits.
        Type::NUMERIC => {
            LogicalType::Decimal(packed.map(|bits| Digits { precision: bits >> 16, scale: bits << 21 >> 21 }))
        }
        Type::TEXT => LogicalType::TEXT,
        Type::VARCHAR => LogicalType::Text { max_chars, padded: false },
        Type::BPCHAR => LogicalType::Text { max_chars, padded: max_chars.is_some() },
        Type::BYTEA => LogicalType::Bytes,
        Type::UUID => LogicalType::Uuid,
        Type::DATE => LogicalType::Date,
        Type::TIME => LogicalType::Time { fraction },
        Type::TIMESTAMP => LogicalType::Timestamp { fraction },
        Type::TIMESTAMPTZ => LogicalType::Instant { fraction },
        Type::JSON => LogicalType::Json { normalized: false },
        Type::JSONB => LogicalType::Json { normalized: true },
        // No column can have these, so a query's values become their text.
        Type::RECORD | Type::RECORD_ARRAY | Type::VOID | Type::UNKNOWN | Type::CSTRING => {
            return (
                LogicalType::TEXT,
                NativeType { declared: "text".into(), shape: "text".into(), portable_binary: false },
            );
        }
        _ => LogicalType::Other,
    };
    // In binary these are object ids, which mean something else on another server.
    let portable_binary = !used.sql.starts_with("reg") && !used.sql.starts_with("aclitem");
    (logical, NativeType { declared: used.sql.clone(), shape: used.sql.clone(), portable_binary })
}

/// The closest type for a column of another engine.
pub fn closest(logical: LogicalType) -> (LogicalType, NativeType) {
    use LogicalType as T;
    let holds = |wide: T| crate::engine::value::classify(logical, wide) == crate::engine::value::Conversion::Exact;
    let timed = |name: &str, fraction: u8| if fraction < 6 { format!("{name}({fraction})") } else { name.to_owned() };
    let (logical, declared) = match logical {
        T::Bool => (logical, "boolean".into()),
        T::Integer { .. } if holds(T::INT16) => (T::INT16, "smallint".into()),
        T::Integer { .. } if holds(T::INT32) => (T::INT32, "integer".into()),
        T::Integer { .. } => (T::INT64, "bigint".into()),
        T::Float32 => (logical, "real".into()),
        T::Float64 => (logical, "double precision".into()),
        T::Decimal(Some(Digits { precision, scale })) => (logical, format!("numeric({precision},{scale})")),
        T::Decimal(None) => (logical, "numeric".into()),
        T::Text { max_chars: Some(max @ 1..), .. } => {
            (T::Text { max_chars: Some(max), padded: false }, format!("varchar({max})"))
        }
        T::Text { .. } | T::Other | T::Any => (T::TEXT, "text".into()),
        T::Bytes => (logical, "bytea".into()),
        T::Uuid => (logical, "uuid".into()),
        T::Date => (logical, "date".into()),
        T::Time { fraction } => (logical, timed("time", fraction)),
        T::Timestamp { fraction } => (logical, timed("timestamp", fraction)),
        T::Instant { fraction } => (logical, timed("timestamptz", fraction)),
        T::Json { normalized: true } => (logical, "jsonb".into()),
        T::Json { normalized: false } => (logical, "json".into()),
    };
    (logical, NativeType { shape: declared.clone(), declared, portable_binary: true })
}
