use ari_supervise::sys::wipe;

#[global_allocator]
static ALLOCATOR: wipe::Allocator = wipe::Allocator;

fn main() -> std::process::ExitCode {
    // These read keys and then fork a keeper. The wiping ends with that fork.
    let launches = |name| ["run", "mcp", "serve"].iter().any(|launching| name == *launching);
    wipe::on_free(std::env::args_os().nth(1).is_some_and(launches));
    ari_supervise::cli::main()
}
