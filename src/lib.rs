//! One suite definition, every backend, on whatever devices a machine really has.
//!
//! ```text
//! BUILD + .bzl --load--> graph --select, lower--> plan --+--> emit: build | ninja | ctest | plan
//!                                                        +--> run --events--> reports
//! probe --> devices -----------------------------------------^
//! ```
//!
//! A module imports only from those above it in this list, and a test holds that.

mod limits; // How large input may be.

mod suggest; // "Did you mean" for misspelt names.

mod memo; // Work that is done once for many threads.

mod file; // Reading users' text, replacing and removing files.

mod filters; // The variables and arguments that make a framework run less.

mod git; // The revision, and what has changed since another.

mod label; // Labels and target patterns.

mod device; // Inventory, needs, and the environment that pins a test. No I/O.

mod spec; // Plain data that a definition states.

mod process; // Start, watch and reap one process tree, and cap this process.

mod probe; // Ask the drivers, each in a child process with a deadline.

mod lease; // Who holds which device, across processes.

mod graph; // Targets, suites and selection.

mod load; // Starlark in, graph out.

mod plan; // Actions, and lowering the graph to them.

mod audit; // What the lanes would never test.

mod event; // What happens in a run, as values.

mod judge; // From a raw ending to a status, and from statuses to a verdict.

mod exec; // Attempt one action in a worker process.

mod remote; // Attempt one action on a fleet.

mod cache; // Passes and outputs, by a digest of their inputs.

mod emit; // Render ninja, CTest, BUILD and plan files.

mod run; // The scheduler and its loop.

mod report; // Terminal, JSON, JUnit, HTML and Markdown.

pub mod cli; // One file per command.
