//! Black-box tests of the built programs: one binary, with a module for each topic.

mod agents;
mod faults;
mod gate;
mod install;
mod jobs;
mod policy;
mod probe;
mod support;
mod sweep;
mod trail;
mod walls;
mod yama;
