//! Finds libkvsift.so in `KVSIFT_LIB_DIR`, or else with pkg-config, or else builds it with CMake.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, os};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const MAJOR: &str = env!("CARGO_PKG_VERSION_MAJOR");
const MINOR: &str = env!("CARGO_PKG_VERSION_MINOR");

fn setting(name: &str) -> Option<String> {
    println!("cargo:rerun-if-env-changed={name}");
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn ask_pkg_config(question: &str) -> Option<String> {
    let program = setting("PKG_CONFIG").unwrap_or("pkg-config".into());
    let answer = Command::new(program).args([question, "kvsift"]).output().ok()?;
    let text = String::from_utf8(answer.stdout).ok()?;
    answer.status.success().then(|| text.trim().replace("\\ ", " "))
}

fn installed() -> Option<PathBuf> {
    setting("PKG_CONFIG_PATH");
    setting("PKG_CONFIG_LIBDIR");
    ask_pkg_config(&format!("--atleast-version={MAJOR}.{MINOR}"))?;
    ask_pkg_config("--modversion")?.strip_prefix(&format!("{MAJOR}."))?;
    ask_pkg_config("--variable=libdir").map(PathBuf::from)
}

fn run(command: &mut Command) -> Result<()> {
    match command.status() {
        Ok(status) if status.success() => Ok(()),
        Ok(status) => Err(format!("{command:?} failed ({status})").into()),
        Err(error) => Err(format!("cannot run {command:?}: {error}").into()),
    }
}

fn build(out_dir: &Path) -> Result<PathBuf> {
    let source = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("../../..");
    if !source.join("include/kvsift/kvsift.h").exists() {
        return Err("this copy of the crate comes without the library's source".into());
    }
    for part in ["CMakeLists.txt", "include", "lib", "src"] {
        println!("cargo:rerun-if-changed={}", source.join(part).display());
    }
    let folder = out_dir.join("build");
    run(Command::new("cmake")
        .arg("-S")
        .arg(source)
        .arg("-B")
        .arg(&folder)
        .args(["-DCMAKE_BUILD_TYPE=Release", "-DKVSIFT_BUILD_TESTS=OFF"])
        .args(["-DKVSIFT_BUILD_EXAMPLES=OFF", "-DKVSIFT_GPU=none"])
        .args(setting("KVSIFT_CMAKE_ARGS").unwrap_or_default().split_whitespace()))?;
    run(Command::new("cmake").arg("--build").arg(&folder).args([
        "--target",
        "kvsift",
        "--parallel",
        &env::var("NUM_JOBS")?,
    ]))?;
    Ok(folder)
}

fn link() -> Result<()> {
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let folder = match setting("KVSIFT_LIB_DIR").map(PathBuf::from).or_else(installed) {
        Some(folder) => folder,
        None => build(&out_dir).map_err(|error| {
            format!("pkg-config finds no kvsift {MAJOR}.{MINOR}, and building it failed: {error}")
        })?,
    };
    let library = folder.join("libkvsift.so");
    let found =
        library.canonicalize().map_err(|error| format!("{}: {error}", library.display()))?;
    println!("cargo:rerun-if-changed={}", found.display());
    // `cargo run` and `cargo test` tell the loader only of folders that lie within their own.
    for name in ["libkvsift.so".into(), format!("libkvsift.so.{MAJOR}")] {
        let alias = out_dir.join(name);
        if alias.is_symlink() {
            fs::remove_file(&alias)?;
        }
        os::unix::fs::symlink(&found, alias)?;
    }
    println!("cargo:rustc-link-search=native={}", out_dir.display());
    println!("cargo:rustc-link-lib=dylib=kvsift");
    println!("cargo:lib_dir={}", folder.canonicalize()?.display());
    Ok(())
}

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    if setting("DOCS_RS").is_some() {
        return;
    }
    if let Err(error) = link() {
        eprintln!("{error}\nInstall kvsift, then set PKG_CONFIG_PATH or KVSIFT_LIB_DIR.");
        std::process::exit(1);
    }
}
