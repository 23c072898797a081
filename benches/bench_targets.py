"""The titles of the rows that several scripts know, and the ratios that they should reach."""

UV = "`uv venv` and install of django, sympy and botocore"
REMOVE = "`rm -r` of 10,000 files"
EDIT = "`sed -i` on 10,000 files"
UNPACK = "Unpack 10,000 files"
TEMPORARY = "Unpack and remove them in the temporary folder"
GREP = "`grep -r` in them beside a `.env`, after launch"
RG = "`rg` there"
STATUS = "`git status` there"
NPM = "`npm install`, 50 packages"
LAUNCH = "Launch"
LAUNCH_WITH_SECRET = "Launch in a git project with a `.env`"
LAUNCH_AS_ROOT = "Launch as root"

# The most that a row should cost, with and without namespaces, and beside whom.
TARGETS = {
    UV: (4.0, "bare"),
    REMOVE: (4.0, "bare"),
    EDIT: (2.5, "bare"),
    UNPACK: (2.8, "bare"),
    TEMPORARY: (2.0, "bare"),
    GREP: (2.5, "bare"),
    RG: (2.5, "bare"),
    NPM: (1.15, "bare"),
    LAUNCH: (1.1, "bubblewrap"),
    LAUNCH_WITH_SECRET: (1.1, "bubblewrap"),
    LAUNCH_AS_ROOT: (1.4, "bubblewrap"),
}
