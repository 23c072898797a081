//! The git settings that name no program and no file, and turn off none of git's own checks.
//!
//! Any other is refused, known or not: newer releases, plug-ins and hooks run what their own keys name.

/// `.*` stands for a subsection, `*` for every key.
pub const HARMLESS: &[(&str, &str)] = &[
    ("add", "ignoreerrors ignore-errors"),
    ("advice", "*"),
    ("am", "threeway keepcr"),
    ("apply", "whitespace ignorewhitespace"),
    ("author", "name email"),
    // The list is only read for the ids of commits.
    (
        "blame",
        "ignorerevsfile markignoredlines markunblamablelines date showemail coloring \
         blankboundary showroot",
    ),
    ("branch", "autosetupmerge autosetuprebase sort"),
    (
        "branch.*",
        "remote pushremote merge rebase description vscode-merge-base gh-merge-base \
         mergeoptions",
    ),
    ("checkout", "defaultremote guess workers thresholdforparallelism"),
    ("clean", "requireforce"),
    ("clone", "defaultremotename rejectshallow filtersubmodules"),
    ("color", "*"),
    ("color.*", "*"),
    ("column", "*"),
    ("commit", "gpgsign verbose cleanup status"),
    ("commitgraph", "generationversion maxnewfilters readchangedpaths"),
    ("committer", "name email"),
    (
        "core",
        "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode \
         symlinks autocrlf eol safecrlf sparsecheckout sparsecheckoutcone quotepath longpaths \
         untrackedcache commitgraph multipackindex compression whitespace abbrev preloadindex \
         trustctime checkstat sharedrepository splitindex commentchar fscache bigfilethreshold \
         fsync fsyncmethod ignorestat loosecompression warnambiguousrefs checkroundtripencoding \
         packedgitwindowsize packedgitlimit deltabasecachelimit filesreflocktimeout \
         packedrefstimeout fsyncobjectfiles createobject notesref",
    ),
    (
        "diff",
        "algorithm renames renamelimit context colormoved colormovedws mnemonicprefix noprefix \
         indentheuristic interhunkcontext relative submodule ignoresubmodules wserrorhighlight \
         autorefreshindex dirstat statgraphwidth suppressblankempty wordregex",
    ),
    ("diff.*", "xfuncname wordregex binary"),
    ("extensions", "objectformat refstorage worktreeconfig relativeworktrees"),
    ("fastimport", "unpacklimit"),
    ("feature", "manyfiles experimental"),
    (
        "fetch",
        "all prune prunetags parallel recursesubmodules writecommitgraph unpacklimit output \
         negotiationalgorithm showforcedupdates",
    ),
    // Not those that choose who is sent a patch.
    (
        "format",
        "pretty numbered subjectprefix signoff thread coverletter coverfromdescription \
         filenamemaxlength useautobase notes",
    ),
    (
        "gc",
        "auto autodetach autopacklimit writecommitgraph pruneexpire reflogexpire \
         reflogexpireunreachable worktreepruneexpire aggressivedepth aggressivewindow \
         cruftpacks bigpackthreshold logexpiry packrefs rerereresolved rerereunresolved",
    ),
    ("gc.*", "reflogexpire reflogexpireunreachable"),
    ("grep", "linenumber column patterntype extendedregexp fullname threads fallbacktonoindex"),
    ("http", "postbuffer version lowspeedlimit lowspeedtime maxrequests minsessions"),
    ("i18n", "commitencoding logoutputencoding"),
    ("index", "sparse version threads skiphash recordendofindexentries recordoffsettable"),
    ("init", "defaultbranch"),
    ("interactive", "singlekey"),
    ("lfs", "repositoryformatversion locksverify fetchinclude fetchexclude concurrenttransfers"),
    ("lfs.*", "access locksverify"),
    (
        "log",
        "date decorate follow abbrevcommit initialdecorationset excludedecoration diffmerges \
         graphcolors showroot mailmap",
    ),
    ("mailinfo", "scissors"),
    ("maintenance", "auto autodetach strategy"),
    ("maintenance.*", "enabled schedule auto"),
    (
        "merge",
        "ff conflictstyle renames renamelimit log autostash stat renormalize branchdesc \
         suppressdest defaulttoupstream directoryrenames verbosity",
    ),
    ("mergetool", "hideresolved keepbackup keeptemporaries writetotemp"),
    ("notes", "mergestrategy displayref rewritemode rewriteref"),
    ("notes.*", "mergestrategy amend rebase"),
    (
        "pack",
        "threads windowmemory packsizelimit depth window compression allowpackreuse \
         deltacachesize deltacachelimit indexversion usebitmaps usesparse writebitmaphashcache \
         writebitmaplookuptable writereverseindex",
    ),
    ("pretty", "*"),
    ("protocol", "version"),
    ("pull", "rebase ff autostash"),
    (
        "push",
        "default autosetupremote followtags useforceifincludes recursesubmodules negotiate \
         usebitmaps",
    ),
    // `instructionFormat` could add an `exec` line to a rebase.
    (
        "rebase",
        "autostash autosquash updaterefs stat abbreviatecommands missingcommitscheck backend \
         forkpoint",
    ),
    (
        "receive",
        "denynonfastforwards denycurrentbranch denydeletes advertiseatomic advertisepushoptions \
         autogc keepalive unpacklimit maxinputsize denydeletecurrent hiderefs updateserverinfo \
         shallowupdate",
    ),
    ("remote", "pushdefault"),
    (
        "remote.*",
        "url pushurl fetch push tagopt mirror prune prunetags promisor partialclonefilter \
         skipdefaultupdate followremotehead gh-resolved skipfetchall",
    ),
    ("repack", "usedeltabaseoffset packkeptobjects writebitmaps updateserverinfo"),
    ("rerere", "enabled autoupdate"),
    ("revert", "reference"),
    ("sparse", "expectfilesoutsideofpatterns"),
    ("splitindex", "maxpercentchange sharedindexexpire"),
    ("ssh", "variant"),
    ("stash", "showpatch showstat showincludeuntracked"),
    (
        "status",
        "short branch showuntrackedfiles showstash submodulesummary aheadbehind renames \
         relativepaths displaycommentprefix renamelimit",
    ),
    (
        "status.*",
        "header added updated changed untracked branch nobranch unmerged \
         localbranch remotebranch",
    ),
    ("submodule", "active recurse propagatebranches fetchjobs"),
    ("submodule.*", "url active branch update ignore shallow fetchrecursesubmodules path"),
    ("tag", "gpgsign sort forcesignannotated"),
    ("tar", "umask"),
    ("transfer", "unpacklimit advertisesid"),
    (
        "uploadpack",
        "allowfilter allowanysha1inwant allowtipsha1inwant allowreachablesha1inwant \
         allowrefinwant keepalive",
    ),
    ("user", "name email useconfigonly"),
    ("versionsort", "suffix"),
    ("worktree", "guessremote userelativepaths"),
];

/// What `branch.*.mergeOptions` may hold. `--strategy NAME` would run `git-merge-NAME`.
pub const MERGE_OPTIONS: &str = "--ff --no-ff --ff-only --commit --no-commit --squash --no-squash \
    --log --no-log --stat --no-stat --summary --no-summary -n --edit --no-edit --signoff \
    --no-signoff --autostash --no-autostash --quiet -q --verbose -v";
