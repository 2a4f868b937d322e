//! Acequia, a headless data-pipeline service. `docs/architecture.md` says what each module may know.

mod api;
pub mod cli;
mod config;
mod connectors;
mod datasets;
mod engine;
mod formats;
mod jobs;
mod keeper;
mod model;
mod net;
mod runner;
mod service;
mod store;
