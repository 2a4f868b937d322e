//! Acequia, a headless data-pipeline service. `docs/architecture.md` says what each module may know.

mod api;
pub mod cli;
mod config;
mod connectors;
mod engine;
mod jobs;
mod model;
mod net;
mod runner;
mod service;
mod store;
