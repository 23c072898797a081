//! pre-commit's hook starts `python -m pre_commit` at the top of the work tree, so Python looks there
//! first for every module. A file that would be imported in place of one is named for review.

use std::path::Path;

use bstr::ByteSlice;

use super::places::HOOK_NAMES;
use crate::base::paths;
use crate::base::paths::{PathSet, read_regular};
use crate::protect::git::layout::Repository;

/// Python's `sys.stdlib_module_names`, and pre-commit with its dependencies. Names that start with an
/// underscore all count.
const MODULES: &str = "\
    abc aifc annotationlib antigravity argparse array ast asynchat asyncio asyncore atexit \
    audioop base64 bdb binascii bisect builtins bz2 cProfile calendar cfgv cgi cgitb chunk cmath \
    cmd code codecs codeop collections colorsys compileall compression concurrent configparser \
    contextlib contextvars copy copyreg crypt csv ctypes curses dataclasses datetime dbm decimal \
    difflib dis distlib distutils doctest email encodings ensurepip enum errno faulthandler \
    fcntl filecmp fileinput filelock fnmatch fractions ftplib functools gc genericpath getopt \
    getpass gettext glob graphlib grp gzip hashlib heapq hmac html http identify idlelib imaplib \
    imghdr imp importlib importlib_metadata inspect io ipaddress itertools json keyword lib2to3 \
    linecache locale logging lzma mailbox mailcap marshal math mimetypes mmap modulefinder \
    msilib msvcrt multiprocessing netrc nis nntplib nodeenv nt ntpath nturl2path numbers opcode \
    operator optparse os ossaudiodev pathlib pdb pickle pickletools pipes pkgutil platform \
    platformdirs plistlib poplib posix posixpath pprint pre_commit profile pstats pty pwd \
    py_compile pyclbr pydoc pydoc_data pyexpat python_discovery queue quopri random re readline \
    reprlib resource rlcompleter runpy sched secrets select selectors shelve shlex shutil signal \
    site sitecustomize smtpd smtplib sndhdr socket socketserver spwd sqlite3 sre_compile \
    sre_constants sre_parse ssl stat statistics string stringprep struct subprocess sunau \
    symtable sys sysconfig syslog tabnanny tarfile telnetlib tempfile termios textwrap this \
    threading time timeit tkinter token tokenize tomllib trace traceback tracemalloc tty turtle \
    turtledemo types typing typing_extensions ukkonen unicodedata unittest urllib usercustomize \
    uu uuid venv virtualenv warnings wave weakref webbrowser winreg winsound wsgiref xdrlib xml \
    xmlrpc yaml zipapp zipfile zipimport zipp zlib zoneinfo";

/// The tops of the work trees in which pre-commit is installed.
pub struct PythonModules(PathSet);

impl PythonModules {
    pub fn new(repositories: &[Repository]) -> Self {
        let uses_pre_commit = |repository: &&Repository| {
            let hooks = std::fs::read_dir(repository.common.join("hooks")).into_iter().flatten();
            let is_hook = |item: &std::fs::DirEntry| {
                HOOK_NAMES.split(' ').any(|name| item.file_name() == name)
            };
            let mut texts =
                hooks.flatten().filter(is_hook).flat_map(|item| read_regular(&item.path(), 8192));
            texts.any(|text| text.contains_str("-mpre_commit"))
        };
        Self(repositories.iter().filter(uses_pre_commit).flat_map(|it| &it.top).collect())
    }

    pub fn is_shadowed_by(&self, path: &Path) -> bool {
        let Some(top) = self.0.covering(path) else { return false };
        let names = paths::names(path);
        match &names[paths::names(top).len()..] {
            // Without an ending, it may be a link to a package.
            [name] => {
                module_name(name).map_or_else(|| is_module(name) && !path.is_file(), is_module)
            }
            // The standard library tries Jython's `org.python`, which no real package would outrank.
            [b"org", .., name] => module_name(name).is_some(),
            [package, name] => module_name(name) == Some(b"__init__") && is_module(package),
            _ => false,
        }
    }
}

/// What a file of this name is imported as.
fn module_name(file: &[u8]) -> Option<&[u8]> {
    let is_code = [".py", ".pyc", ".so"].iter().any(|ending| file.ends_with_str(ending));
    file.split_str(".").next().filter(|_| is_code)
}

fn is_module(name: &[u8]) -> bool {
    name.starts_with(b"_") && !name.starts_with(b"__")
        || name == b"__future__"
        || name == b"org"
        || MODULES.split(' ').any(|module| module.as_bytes() == name)
}
