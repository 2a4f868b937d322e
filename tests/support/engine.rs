//! What the shared suite needs to know of each engine.

use super::variable;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Engine {
    Postgres,
    Mariadb,
    Mysql,
    Sqlite,
}

impl Engine {
    pub fn server_url(self) -> Option<String> {
        (self != Self::Sqlite).then(|| variable(&format!("ACEQUIA_TEST_{self:?}_URL").to_uppercase()))
    }

    pub fn is_mysql(self) -> bool {
        matches!(self, Self::Mariadb | Self::Mysql)
    }

    pub fn enforces_types(self) -> bool {
        self != Self::Sqlite
    }

    pub fn has_one_writer(self) -> bool {
        self == Self::Sqlite
    }

    /// What docs/connections.md says that a source or a destination needs.
    pub fn least_grants(self, writing: bool, database: &str, login: &str) -> String {
        match (self.is_mysql(), writing) {
            (false, false) => format!("GRANT SELECT ON ALL TABLES IN SCHEMA public TO {login}"),
            (false, true) => format!("GRANT CREATE ON SCHEMA public TO {login}"),
            (true, false) => format!("GRANT SELECT ON {database}.* TO {login}"),
            (true, true) => format!(
                "GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, DROP, ALTER, REFERENCES ON {database}.* TO {login}"
            ),
        }
    }
}
