//! What is particular to PostgreSQL.

mod privileges;
mod publishing;
mod schemas;
mod types;
