//! Runs the real binary on small workspaces. An ignored test needs a system tool, and
//! `scripts/test --all` runs it.

mod audit;
mod bad_input;
mod bundle;
mod cache;
mod checks;
mod commands;
mod compare;
mod daily;
mod dialect;
mod differential;
mod discover;
mod emit;
mod examples;
mod expectations;
mod five_way;
mod fixtures;
mod genrules;
mod leases;
mod listing;
mod merge;
mod needs;
mod ninja_and_ctest;
mod placement;
mod prebuilt;
mod preload;
mod probe;
mod promises;
mod python;
mod reports;
mod repositories;
mod running;
mod select;
mod sick_devices;
mod stopping;
mod workspace;
