//! A sandbox for AI agents. Flags and a profile make a [`policy::Policy`], the policy and this
//! host make a plain-data plan, and a short apply step walks that plan.

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("ari-supervise runs on Linux and macOS");

pub mod agent;
pub mod atomic;
pub mod audit;
pub mod cli;
pub mod config;
pub mod doctor;
pub mod egress;
pub mod gateway;
#[cfg(target_os = "linux")]
pub mod keeper;
pub mod policy;
pub mod process;
mod progress;
pub mod runs;
pub mod sandbox;
pub mod screen;
pub mod selftest;
pub mod service;
pub mod state;
mod strict_json;
#[allow(unsafe_code)]
pub mod sys;
pub mod text;
pub mod tools;
#[cfg(feature = "weaken")]
mod weaken;
pub mod workspace;
