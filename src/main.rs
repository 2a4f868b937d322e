fn main() -> std::process::ExitCode {
    acequia::cli::main()
}
