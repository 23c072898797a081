//! The programs and words in a start-up file that are known not to make a secret.

/// They take no password as a plain argument. A flag, a header or a URL gives theirs away.
const PROGRAMS: &str = "\
    alias autoload bg bind bindkey break case cd compadd compdef compgen compinit complete compopt \
    compset continue declare dirs disown echo emulate exit export false fc fg for function \
    functions getopts hash history jobs kill let local mapfile popd print printf promptinit pushd \
    read readarray readonly return select set setenv setopt shift shopt source test trap true type \
    typeset ulimit umask unalias unfunction unset unsetopt wait whence which zcompile zle zmodload \
    zparseopts zstyle add-zsh-hook is-at-least vcs_info antidote antigen zcomet zgen zgenom zi zinit \
    zplug zsh-defer sheldon omz starship oh-my-posh zoxide direnv atuin thefuck keychain \
    sh bash zsh dash fish awk gawk basename bat cat chgrp chmod chown clear cmp column cp cut date dd \
    df diff dircolors dirname du egrep eza exa fd fdfind fgrep file find free fzf grep gzip head \
    hostname htop id ip jq killall less lesspipe ln locale ls lsd lsof man mkdir mktemp more mv \
    notify-send open pgrep pkill ps readlink realpath rg rm rmdir screen sed seq sleep sort ss stat \
    stty systemctl journalctl tail tar tee tmux top touch tput tr tree uname uniq wc xclip xdg-open \
    xsel yq zellij code cursor emacs emacsclient hx nano nvim subl vi vim git gh glab hg jj lazygit \
    svn tig apt apt-get brew dnf dpkg flatpak nix pacman snap yay yum asdf bazel bun bundle cargo \
    cmake composer conda deno dotnet fnm gem go gradle just make mamba micromamba mise mvn ninja npm \
    npx nvm pip pip3 pipx pnpm poetry pyenv pytest rails rake rbenv rustup sdk uv uvx yarn docker \
    docker-compose helm k9s kubectl kubectx podman terraform tofu vagrant curl wget mysql psql ping \
    rsync scp ssh ssh-add aider claude codex copilot crush gemini opencode qwen";

/// The next word that is no option names the program.
const WRAPPERS: &str = "doas env exec nice nocorrect noglob nohup setsid sudo watch xargs";

/// Subcommands, switches and names that are on every machine.
const WORDS: &str = "\
    activate add all always apply auto back black blue bold build check clean client color completion \
    completions config create cyan daemon dark debug default delete deploy describe dev develop diff \
    down dumb edit empty error exec fast file files fmt force format full generate get gray green grey \
    head help home hook info init insert install json left light line lint linux list localhost log \
    login logout logs magenta main manage master menu migrate mode name never new next none normal null \
    off origin path plan prod prompt pull push python python3 quiet red reload remove reset restart \
    right root run runserver scale serve server setup shell shellenv short show start status stop \
    sync table text update upgrade use user utf8 verbose version warn white xterm yaml yellow yes";

fn lists(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|known| known.eq_ignore_ascii_case(word))
}

pub fn is_wrapper(word: &str) -> bool {
    lists(WRAPPERS, word)
}

/// What starts with a sign is a variable, a test or a part of one.
pub fn takes_no_password(program: &str) -> bool {
    let name = program.rsplit('/').next().unwrap_or(program);
    !name.starts_with(|first: char| first.is_alphanumeric()) || lists(PROGRAMS, name)
}

/// `run` is letters and digits.
pub fn is_common(run: &str) -> bool {
    let is_round =
        run.ends_with("00") && run.len() <= 5 && run.bytes().all(|it| it.is_ascii_digit());
    is_round || lists(WORDS, run) || lists(PROGRAMS, run)
}
