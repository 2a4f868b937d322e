//! Gives a destination the enums, domains, composites, ranges and extensions that a created table needs.

use super::destination::Warehouse;
use super::publish::attempt_optional;
use super::session::{Conn, number, text};
use super::state::SETUP_LOCK;
use super::types::TypeRef;
use super::{SQL, literal};
use crate::connectors::sql::{join, leading_literal};
use crate::engine::destination::TablePlan;
use crate::engine::{Error, Result};
use crate::model::table_name::TableName;
use crate::model::types::{UserType, UserTypeDefinition};

/// Where the source's types live in the destination.
#[derive(Default)]
pub struct TypeHomes {
    /// The source's spelling, then the destination's.
    spellings: Vec<(String, String)>,
    pub warnings: Vec<String>,
}

impl TypeHomes {
    /// Types join their table's schema, which is the one that the login is sure to have.
    pub async fn provide(warehouse: &Warehouse, plan: &TablePlan) -> Result<Self> {
        let mut homes = Self::default();
        for needed in &plan.table.user_types {
            let schema = if plan.preserve_schemas { &needed.name.schema } else { &plan.table.name.schema };
            let mut name = TableName::new(schema.as_deref(), &needed.name.name);
            warehouse.ensure_schema(schema.as_deref().unwrap_or_default()).await?;

            let conn = warehouse.server().lender.get().await?;
            conn.batch_execute(&format!("BEGIN; {SETUP_LOCK}")).await?;
            let provided = match &needed.definition {
                UserTypeDefinition::Extension(extension) => install(&conn, extension, needed, &mut name).await,
                _ => homes.create(warehouse, &conn, needed, &name).await,
            };
            provided.map_err(|error| error.context(format!("the type \"{}\"", needed.name)))?;
            conn.batch_execute("COMMIT").await?;
            conn.release();
            homes.spellings.push((needed.spelling.clone(), SQL.table(&name)));
        }
        Ok(homes)
    }

    async fn create(&mut self, warehouse: &Warehouse, conn: &Conn, needed: &UserType, name: &TableName) -> Result<()> {
        let sql_name = SQL.table(name);
        let found = conn.rows(&format!("SELECT to_regtype({})::oid", literal(&sql_name))).await?;
        if let Some(oid) = found.first().map(|row| number(row, 0) as i64).filter(|&oid| oid != 0) {
            let server = warehouse.server();
            server.types.learn(&server.lender, vec![oid]).await?;
            let (_, there) =
                server.types.resolve(&TypeRef { oid, modifier: -1, sql: sql_name.clone() }, &mut Vec::new());
            if there.shape != needed.shape {
                return Err(Error::refused(format!("the destination has a different type named \"{name}\"")));
            }
            if let UserTypeDefinition::Enum(labels) = &needed.definition {
                add_labels(conn, &sql_name, labels).await?;
            }
            return Ok(());
        }
        match &needed.definition {
            UserTypeDefinition::Enum(labels) => {
                let labels = join(labels, ", ", |label| literal(label));
                conn.batch_execute(&format!("CREATE TYPE {sql_name} AS ENUM ({labels})")).await?;
            }
            UserTypeDefinition::Structure(body) => {
                conn.batch_execute(&format!("CREATE TYPE {sql_name} {}", self.respell(body))).await?;
            }
            UserTypeDefinition::Domain { base, rules } => {
                conn.batch_execute(&format!("CREATE DOMAIN {sql_name} AS {}", self.respell(base))).await?;
                for rule in rules {
                    let sql = format!("ALTER DOMAIN {sql_name} {}", self.respell(rule));
                    self.warnings
                        .extend(attempt_optional(conn, &sql, &format!("a rule of the domain \"{name}\"")).await?);
                }
            }
            UserTypeDefinition::Extension(_) | UserTypeDefinition::Implied => {}
        }
        Ok(())
    }

    /// The source's SQL with its types' names changed to the destination's. String literals stay as they are.
    pub fn respell(&self, sql: &str) -> String {
        let in_name = |c: char| c.is_alphanumeric() || matches!(c, '_' | '$' | '"' | '.');
        let (mut out, mut rest) = (String::new(), sql);
        while let Some(next) = rest.chars().next() {
            let renamed = self.spellings.iter().filter(|_| !out.ends_with(in_name)).find_map(|(old, new)| {
                rest.strip_prefix(old.as_str()).filter(|after| !after.starts_with(in_name)).map(|after| (new, after))
            });
            let kept = match (renamed, leading_literal(rest)) {
                (Some((new, after)), _) => {
                    out.push_str(new);
                    rest = after;
                    continue;
                }
                (None, Some((_, after))) => rest.len() - after.len(),
                (None, None) if next == '"' => rest[1..].find('"').map_or(rest.len(), |inside| inside + 2),
                (None, None) => next.len_utf8(),
            };
            out.push_str(&rest[..kept]);
            rest = &rest[kept..];
        }
        out
    }
}

/// A database has an extension once, so its types are wherever it was installed.
async fn install(conn: &Conn, extension: &str, needed: &UserType, name: &mut TableName) -> Result<()> {
    let find = format!(
        "SELECT nspname FROM pg_extension JOIN pg_namespace n ON n.oid = extnamespace WHERE extname = {}",
        literal(extension)
    );
    if conn.rows(&find).await?.is_empty() {
        // Its operators work only from a schema on the search path, as its own is likely to be.
        let own = needed.name.schema.as_deref().unwrap_or_default();
        let usable = format!(
            "SELECT FROM pg_namespace WHERE nspname = {} AND has_schema_privilege(oid, 'CREATE')",
            literal(own)
        );
        let schema = if conn.rows(&usable).await?.is_empty() { name.schema.as_deref().unwrap_or(own) } else { own };
        conn.batch_execute(&format!("CREATE EXTENSION {} SCHEMA {} CASCADE", SQL.name(extension), SQL.name(schema)))
            .await?;
    }
    name.schema = conn.rows(&find).await?.first().map(|row| text(row, 0).to_owned());
    Ok(())
}

pub async fn add_labels(conn: &Conn, sql_name: &str, labels: &[String]) -> Result<()> {
    let sql = format!(
        "SELECT enumlabel FROM pg_enum WHERE enumtypid = {}::regtype ORDER BY enumsortorder",
        literal(sql_name)
    );
    let present = conn.texts(&sql).await?;
    for (index, label) in labels.iter().enumerate().filter(|(_, label)| !present.contains(label)) {
        let place = match (index.checked_sub(1), present.first()) {
            (Some(before), _) => format!("AFTER {}", literal(&labels[before])),
            (None, Some(first)) => format!("BEFORE {}", literal(first)),
            (None, None) => String::new(),
        };
        conn.batch_execute(&format!("ALTER TYPE {sql_name} ADD VALUE {} {place}", literal(label))).await?;
    }
    Ok(())
}
