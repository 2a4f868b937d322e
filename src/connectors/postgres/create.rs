//! The statements that make a new table, or one that replaces another.

use super::load::Draft;
use super::publish::Step;
use super::user_types::TypeHomes;
use super::{SQL, apply, literal};
use crate::connectors::sql::join;
use crate::model::table::{Column, ForeignKey, Index, Table};
use crate::model::table_name::TableName;

/// The names of what a table brings into its schema.
pub fn part_names(table: &Table) -> impl Iterator<Item = &String> {
    let constraints = table.constraints.iter().filter(|constraint| constraint.indexed);
    let sequences = table.columns.iter().filter_map(|column| column.auto_id.as_ref()?.sequence.as_ref());
    table
        .all_indexes()
        .map(|index| &index.name)
        .chain(constraints.flat_map(|constraint| &constraint.name))
        .chain(sequences)
}

/// Indexes and constraints come after the rows, which is much faster than keeping them up row by row.
pub fn table(draft: &Draft<'_>) -> String {
    let (table, homes) = (&draft.plan().table, &draft.table.homes);
    let columns = join(&table.columns, ", ", |column| column_definition(homes, column, has_formulas(table)));
    format!("CREATE TABLE {} ({columns}{})", draft.sql(), apply::order_column(draft.plan()))
}

pub fn column_definition(homes: &TypeHomes, column: &Column, with_collation: bool) -> String {
    let mut sql = format!("{} {}", SQL.name(&column.name), homes.respell(&column.native.declared));
    if let Some(collation) = column.collation.as_ref().filter(|_| with_collation) {
        sql.push_str(&format!(" COLLATE {collation}"));
    }
    if !column.nullable {
        sql.push_str(" NOT NULL");
    }
    if let Some(clause) = column.generated.as_ref().map(|generated| &generated.clause) {
        sql.push_str(&format!(" {}", homes.respell(clause)));
    }
    if let Some(default) = column.default.as_ref().filter(|default| default.portable.is_some()) {
        sql.push_str(&format!(" DEFAULT {}", homes.respell(&default.sql)));
    }
    sql
}

/// A generated column's values may depend on collations, which then can't be left for later.
fn has_formulas(table: &Table) -> bool {
    table.columns.iter().any(|column| column.generated.is_some())
}

fn in_schema(draft: &Draft<'_>, name: &str) -> String {
    SQL.table(&TableName::new(draft.plan().table.name.schema.as_deref(), name))
}

/// What follows the rows, but for foreign keys. Whatever may need a function or collation that the destination
/// lacks is optional.
pub fn furnish(draft: &Draft<'_>) -> Vec<Step> {
    let (table, sql, homes) = (&draft.plan().table, draft.sql(), &draft.table.homes);
    let mut steps = Vec::new();
    for column in &table.columns {
        let (name, alter) = (&column.name, format!("ALTER TABLE {sql} ALTER {}", SQL.name(&column.name)));
        if let Some(collation) = column.collation.as_ref().filter(|_| !has_formulas(table)) {
            let statement = format!("{alter} TYPE {} COLLATE {collation}", homes.respell(&column.native.declared));
            steps.push(Step::optional(statement, format!("the collation of \"{name}\"")));
        }
        if let Some(default) = column.default.as_ref().filter(|default| default.portable.is_none()) {
            let statement = format!("{alter} SET DEFAULT {}", homes.respell(&default.sql));
            steps.push(Step::optional(statement, format!("the default of \"{name}\"")));
        }
    }
    steps.extend(table.primary_key.iter().map(|key| Step::required(index(draft, key, "PRIMARY KEY"))));
    for other in &table.indexes {
        steps.push(Step::optional(index(draft, other, "UNIQUE"), format!("the index \"{}\"", other.name)));
    }
    for constraint in &table.constraints {
        let name = constraint.name.as_deref().unwrap_or_default();
        let draft_name = SQL.name(if constraint.indexed { draft.part_name(name) } else { name });
        let statement =
            format!("ALTER TABLE {sql} ADD CONSTRAINT {draft_name} {}", homes.respell(&constraint.definition));
        steps.push(Step::optional(statement, format!("the constraint \"{name}\"")));
    }
    steps.extend(table.columns.iter().filter_map(|column| numbering(draft, column)).map(Step::required));
    steps
}

fn index(draft: &Draft<'_>, index: &Index, constraint: &str) -> String {
    let (table, name) = (draft.sql(), SQL.name(draft.part_name(&index.name)));
    let keys = index.native.as_ref().map_or_else(|| SQL.index_keys(index), |native| draft.table.homes.respell(native));
    let mut sql = format!("CREATE {}INDEX {name} ON {table} {keys}", if index.unique { "UNIQUE " } else { "" });
    if let Some(deferral) = &index.constraint {
        sql.push_str(&format!("; ALTER TABLE {table} ADD {constraint} USING INDEX {name} {deferral}"));
    }
    sql
}

/// An identity, unless the source's column is a `serial` or the type allows none. Then it is a sequence that the
/// column owns.
fn numbering(draft: &Draft<'_>, column: &Column) -> Option<String> {
    let auto_id = column.auto_id.as_ref()?;
    let (table, name) = (draft.sql(), SQL.name(&column.name));
    let sequence = in_schema(draft, draft.part_name(auto_id.sequence.as_ref()?));
    let is_integer = matches!(column.native.declared.as_str(), "smallint" | "integer" | "bigint");
    let attach = if is_integer && !column.nullable && !auto_id.by_default_value {
        let when = if auto_id.always { "ALWAYS" } else { "BY DEFAULT" };
        format!("ALTER TABLE {table} ALTER {name} ADD GENERATED {when} AS IDENTITY (SEQUENCE NAME {sequence})")
    } else {
        let next = format!("nextval({})", literal(&sequence));
        format!(
            "CREATE SEQUENCE {sequence} OWNED BY {table}.{name}; ALTER TABLE {table} ALTER {name} SET DEFAULT {next}"
        )
    };
    // Ids beyond a sequence's range can never collide with its numbers.
    let highest =
        format!("SELECT greatest(max({name}), {}) AS id FROM {table} WHERE {name} < {}", auto_id.highest, i64::MAX);
    Some(format!("{attach}; SELECT setval({}, id::bigint) FROM ({highest}) loaded WHERE id >= 1", literal(&sequence)))
}

pub fn foreign_key(child: &str, key: &ForeignKey, parent: &str) -> Step {
    let mut statement = format!("ALTER TABLE {child} ADD {}", SQL.foreign_key(key, parent));
    if !key.validated {
        let validate = format!("ALTER TABLE {child} VALIDATE CONSTRAINT {}", SQL.name(&key.name));
        let if_it_holds = format!("BEGIN {validate}; EXCEPTION WHEN foreign_key_violation THEN NULL; END");
        statement.push_str(&format!(" NOT VALID; DO {}", literal(&if_it_holds)));
    }
    Step::optional(statement, format!("the foreign key \"{}\"", key.name))
}

/// Gives a staged table and its parts their own names.
pub fn renames(draft: &Draft<'_>) -> Vec<String> {
    let parts = draft.table.part_names.iter().map(|(staged, name)| (in_schema(draft, staged), name));
    let table = (draft.sql(), &draft.plan().table.name.name);
    parts.chain([table]).map(|(old, new)| format!("ALTER TABLE IF EXISTS {old} RENAME TO {}", SQL.name(new))).collect()
}

/// A query for the statements that give a replacement the old table's grants, policies and owner.
pub fn inheritance(table: &Table) -> String {
    let name = literal(&SQL.table(&table.name));
    let columns = join(&table.columns, ", ", |column| literal(&column.name));
    let sequences = table.columns.iter().filter_map(|column| column.auto_id.as_ref()?.sequence.as_ref());
    let sequences =
        join(sequences, ", ", |name| literal(&SQL.table(&TableName::new(table.name.schema.as_deref(), name))));
    let grantee = "CASE x.grantee WHEN 0 THEN 'PUBLIC' ELSE x.grantee::regrole::text END";
    let grant_option = "CASE WHEN x.is_grantable THEN ' WITH GRANT OPTION' END";
    format!(
        "SELECT statement FROM pg_class c, LATERAL (
             SELECT 0, format('REVOKE ALL ON %s FROM %s', {name}, {grantee}) FROM pg_default_acl, aclexplode(defaclacl) x
             WHERE defaclobjtype = 'r' AND pg_get_userbyid(defaclrole) = current_user AND x.grantee <> defaclrole
             UNION SELECT 1, format('ALTER TABLE %s OWNER TO %s', {name}, c.relowner::regrole)
             WHERE pg_get_userbyid(c.relowner) <> current_user
             UNION SELECT 2, format('GRANT %s ON %s TO %s%s', x.privilege_type, {name}, {grantee}, {grant_option})
             FROM aclexplode(c.relacl) x WHERE x.grantee <> c.relowner
             UNION SELECT 2, format('GRANT %s (%I) ON %s TO %s%s', x.privilege_type, attname, {name}, {grantee}, {grant_option})
             FROM pg_attribute, aclexplode(attacl) x WHERE attrelid = c.oid AND attname IN ({columns})
             UNION SELECT 2, format('GRANT USAGE ON SEQUENCE %s TO %s', sequence, {grantee})
             FROM unnest(ARRAY[{sequences}]::text[]) sequence, pg_attribute, aclexplode(NULLIF(c.relacl || attacl, '{{}}')) x
             WHERE attrelid = c.oid AND x.privilege_type = 'INSERT' AND x.grantee <> c.relowner
             UNION SELECT 2, format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', {name}) WHERE c.relrowsecurity
             UNION SELECT 2, format('ALTER TABLE %s FORCE ROW LEVEL SECURITY', {name}) WHERE c.relforcerowsecurity
             UNION SELECT 2, format('CREATE POLICY %I ON %s AS %s FOR %s TO %s%s%s', polname, {name},
                 CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END,
                 CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
                 (SELECT string_agg({grantee}, ', ') FROM unnest(polroles) x (grantee)),
                 ' USING (' || pg_get_expr(polqual, polrelid) || ')',
                 ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')')
             FROM pg_policy WHERE polrelid = c.oid
         ) s (place, statement) WHERE c.oid = {name}::regclass ORDER BY place"
    )
}
