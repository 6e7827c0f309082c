fn main() {
    // `include_dir!` does not tell cargo of a new file.
    println!("cargo:rerun-if-changed=templates");
    napi_build::setup();
    let is = |name: &str, wanted: &str| std::env::var(name).is_ok_and(|value| value == wanted);
    if is("CARGO_CFG_TARGET_OS", "linux") && is("PROFILE", "release") {
        println!("cargo:rustc-cdylib-link-arg=-s");
    }
}
