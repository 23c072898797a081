//! The command's final arguments and variables.

use std::ffi::{CString, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::policy::environment::Environment;
use crate::sandbox::{ApplyError, Step};

/// Exactly what is executed.
#[derive(Clone, Debug)]
pub struct Invocation {
    pub program: PathBuf,
    /// With the program's name first.
    pub arguments: Vec<OsString>,
    pub environment: Environment,
    pub working_folder: PathBuf,
}

impl Invocation {
    /// The program, the arguments and the variables.
    pub fn for_exec(&self) -> Result<(CString, Vec<CString>, Vec<CString>), ApplyError> {
        let text = |bytes: &[u8]| CString::new(bytes).step("pass a NUL byte to the command");
        let arguments = self.arguments.iter().map(|argument| text(argument.as_bytes()));
        let variables = self.environment.iter();
        let variables =
            variables.map(|(name, value)| text(&[name.as_bytes(), value.as_bytes()].join(&b'=')));
        Ok((
            text(self.program.as_os_str().as_bytes())?,
            arguments.collect::<Result<_, _>>()?,
            variables.collect::<Result<_, _>>()?,
        ))
    }
}
