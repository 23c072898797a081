//! A sandbox for AI agents. Flags and a profile make a [`policy::Policy`], the policy and this
//! host make a plain-data plan, and a short apply step walks that plan.

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
compile_error!("ari-supervise runs on Linux and macOS");

pub mod agent;
pub mod approvals;
pub mod audit;
pub mod base;
pub mod cli;
pub mod config;
pub mod doctor;
pub mod egress;
pub mod gateway;
pub mod inspect;
pub mod journal;
pub mod keeper;
pub mod policy;
pub mod protect;
pub mod records;
pub mod run;
pub mod sandbox;
pub mod screen;
pub mod selftest;
pub mod service;
#[allow(unsafe_code)]
pub mod sys;
pub mod timeline;
pub mod tools;
pub mod undo;
#[cfg(feature = "weaken")]
mod weaken;
