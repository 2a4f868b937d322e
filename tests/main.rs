//! Every test drives the real binary over HTTP. Those that need a database server are ignored unless `tests/run`
//! asks for them.

#[macro_use]
mod support;

mod api;
mod datasets;
mod files;
mod house;
mod mysql;
mod postgres;
mod sqlite;
mod suite;
mod unattended;
mod workflows;
