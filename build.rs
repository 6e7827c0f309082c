fn main() {
    // `include_dir!` does not tell cargo of a new file.
    println!("cargo:rerun-if-changed=templates");
    napi_build::setup();
}
