#!/bin/sh
# Installs what the tests run besides system packages: real agents, client libraries, linters, and
# a few real packages for the sandboxed builds to depend on. It changes nothing outside FOLDER but
# the package managers' caches.
#
#   scripts/install-test-tools.sh [FOLDER]    then ARI_TEST_AGENTS=FOLDER/bin
#   scripts/install-test-tools.sh --where     prints the default FOLDER, where test.sh looks
set -eu

# Root's copy must be readable by the ordinary account that test.sh also uses.
default=${XDG_CACHE_HOME:-$HOME/.cache}/ari-agents
[ "$(id -u)" != 0 ] || default=/opt/ari-agents
[ "${1:-}" != --where ] || { echo "$default"; exit; }

umask 022
checkout=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "${1:-$default}"
cd "${1:-$default}"
folder=$PWD
version=$(cksum < "$checkout/scripts/install-test-tools.sh")
if [ "$(cat installed 2> /dev/null)" = "$version" ]; then
    echo "$folder is up to date"
    exit
fi

# The system's interpreter, since one under root's home folder is closed to other accounts.
python=${PYTHON:-/usr/bin/python3}
"$python" -m venv .
bin/pip install --quiet uv
into() {
    environment=$1
    shift
    [ -e "$environment/pyvenv.cfg" ] || "$python" -m venv --without-pip "$environment"
    bin/uv pip install --quiet --system-certs --link-mode copy --compile-bytecode \
        --python "$environment/bin/python" "$@"
}

mkdir -p node packages
npm install --prefix node --prefer-offline --no-audit --no-fund --loglevel error \
    @openai/codex@0.177.4 @google/gemini-cli@0.72.0 opencode-ai@1.19.5 \
    @modelcontextprotocol/server-filesystem@2026.8.31
for tool in codex gemini opencode mcp-server-filesystem; do
    ln -sf "$folder/node/node_modules/.bin/$tool" bin/
done

mkdir -p claude
npm install --prefix claude --prefer-offline --no-audit --no-fund --loglevel error \
    @anthropic-ai/claude-code@2.1.358 @qwen-code/qwen-code@0.24.4 @github/copilot@1.0.102
for tool in claude qwen copilot; do
    ln -sf "$folder/claude/node_modules/.bin/$tool" bin/
done
mkdir -p pi
npm install --prefix pi --prefer-offline --no-audit --no-fund --loglevel error \
    @mariozechner/pi-coding-agent@0.73.1
ln -sf "$folder/pi/node_modules/.bin/pi" bin/
# Without micromamba, the tests of these four say that they were skipped.
if command -v micromamba > /dev/null; then
    micromamba create --quiet --yes --prefix "$folder/crush" --override-channels \
        --channel conda-forge crush=0.46.1
    micromamba create --quiet --yes --prefix "$folder/forge" --override-channels \
        --channel conda-forge gh=2.102.0 glab=1.91.0
    micromamba create --quiet --yes --prefix "$folder/go" --override-channels \
        --channel conda-forge go-nocgo
    ln -sf "$folder/crush/bin/crush" "$folder/forge/bin/gh" "$folder/forge/bin/glab" \
        "$folder/go/bin/go" bin/
fi

# Git hook managers. Lefthook's own install script would put hooks into the enclosing repository.
mkdir -p hooks
npm install --prefix hooks --prefer-offline --no-audit --no-fund --loglevel error --ignore-scripts \
    husky@9.1.7 lefthook@2.3.3
ln -sf "$folder/hooks/node_modules/husky/bin.js" bin/husky
ln -sf "$folder"/hooks/node_modules/lefthook-*/bin/lefthook bin/
chmod +x bin/husky bin/lefthook
into . pre-commit==4.7.0

# For the quick rows of the toolchain matrix.
mkdir -p managers
npm install --prefix managers --prefer-offline --no-audit --no-fund --loglevel error pnpm@10.34.11 yarn@1.22.22
ln -sf "$folder/managers/node_modules/.bin/pnpm" "$folder/managers/node_modules/.bin/yarn" bin/

# The tests serve these from a registry of their own, on loopback.
bin/pip download --quiet --only-binary :all: --dest packages pytest==8.3.5 six==1.16.0
npm pack --silent --pack-destination packages is-number@7.0.0 > /dev/null
cargo fetch --quiet --locked --manifest-path "$checkout/Cargo.toml"
itoa=$(cargo pkgid --manifest-path "$checkout/Cargo.toml" itoa)
for crate in "${CARGO_HOME:-$HOME/.cargo}"/registry/cache/*/"itoa-${itoa##*@}.crate"; do
    install -m 644 "$crate" packages/
done

# Anthropic's SDK reads Bedrock's streams with botocore.
into . botocore google-genai ollama
into . openai anthropic mcp schemathesis jsonschema ruff==0.17.8 mypy==2.5.0
# These pin their dependencies, so each gets an environment of its own.
into llm llm==0.36
into otlp opentelemetry-proto==1.45.2
into aider aider-chat==0.86.2
into openapi openapi-python-client==0.29.1
ln -sf "$folder/openapi/bin/openapi-python-client" bin/
ln -sf "$folder/llm/bin/llm" "$folder/aider/bin/aider" bin/

"$checkout/scripts/build-released.sh" "$folder/bin"

# A home folder's caches, as they are once these MCP servers have been started.
for server in filesystem memory everything; do
    npm_config_cache=$folder/packages/mcp-home/.npm \
        npx -y --package "@modelcontextprotocol/server-$server@2026.8.31" -c true
done
UV_CACHE_DIR=$folder/packages/mcp-home/.cache/uv \
    bin/uvx --quiet --system-certs --python "$python" mcp-server-git@2026.10.19 --help > /dev/null
chmod -R a+rX packages/mcp-home

echo "$version" > installed
echo "installed; the tests look in ARI_TEST_AGENTS=$folder/bin"
