//! What is particular to PostgreSQL.

mod connecting;
mod publishing;
mod schemas;
mod types;
