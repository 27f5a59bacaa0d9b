fn main() -> std::process::ExitCode {
    hotwait::run()
}
