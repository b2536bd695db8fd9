//! Finds kvsift in `KVSIFT_LIB_DIR`, or else with pkg-config, or else builds it with CMake. It links
//! the static library if there is one, unless the feature `shared` is on.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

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
    // CMake's default there is MSVC, which cannot build the library.
    let for_windows = ["-GNinja", "-DCMAKE_C_COMPILER=clang", "-DCMAKE_CXX_COMPILER=clang++"];
    run(Command::new("cmake")
        .arg("-S")
        .arg(source)
        .arg("-B")
        .arg(&folder)
        .args(["-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_INSTALL_LIBDIR=lib", "-DKVSIFT_GPU=none"])
        .args(["TESTS", "EXAMPLES", "COMMAND"].map(|part| format!("-DKVSIFT_BUILD_{part}=OFF")))
        .args(if cfg!(windows) { &for_windows[..] } else { &[] })
        .args(setting("KVSIFT_CMAKE_ARGS").unwrap_or_default().split_whitespace()))?;
    let cmake = |action| {
        let mut command = Command::new("cmake");
        command.arg(action).arg(&folder).args(["--config", "Release"]);
        command
    };
    run(cmake("--build").args(["--parallel", &env::var("NUM_JOBS")?]))?;
    run(cmake("--install").arg("--prefix").arg(out_dir))?;
    Ok(out_dir.join("lib"))
}

/// Puts a file where the linker, `cargo run` and `cargo test` look.
fn provide(file: &Path, alias: &Path) -> Result<()> {
    let found = file.canonicalize().map_err(|error| format!("{}: {error}", file.display()))?;
    if !found.starts_with(Path::new(&env::var("OUT_DIR")?).canonicalize()?) {
        println!("cargo:rerun-if-changed={}", found.display());
    }
    if alias.symlink_metadata().is_ok() {
        fs::remove_file(alias)?;
    }
    // Through a link, the library still finds the GPU backends that lie beside it.
    #[cfg(unix)]
    std::os::unix::fs::symlink(found, alias)?;
    #[cfg(not(unix))]
    fs::copy(found, alias)?;
    Ok(())
}

/// `pc` is the text of kvsift-static.pc, which names the C and C++ runtimes.
fn link_static(folder: &Path, pc: &str, out_dir: &Path) -> Result<()> {
    provide(&folder.join("libkvsift.a"), &out_dir.join("libkvsift.a"))?;
    println!("cargo:rustc-link-lib=static=kvsift");
    for runtime in pc.split_whitespace().filter_map(|word| word.strip_prefix("-l")) {
        println!("cargo:rustc-link-lib=dylib={runtime}");
    }
    // An installed library may get its GPU backends after this build.
    if !folder.starts_with(out_dir.canonicalize()?) {
        println!("cargo:rustc-cfg=installed_backends");
        println!("cargo:rustc-env=KVSIFT_BACKEND_FOLDER={}", folder.display());
    }
    Ok(())
}

fn link_shared(folder: &Path, out_dir: &Path) -> Result<()> {
    let (for_linker, for_loader) = match env::var("CARGO_CFG_TARGET_OS")?.as_str() {
        "windows" => ("libkvsift.dll.a", "kvsift.dll".into()),
        "macos" => ("libkvsift.dylib", format!("libkvsift.{MAJOR}.dylib")),
        _ => ("libkvsift.so", format!("libkvsift.so.{MAJOR}")),
    };
    // MSVC's linker takes MinGW's import library, under its own name for one.
    let alias = if is_msvc() { "kvsift.lib" } else { for_linker };
    provide(&folder.join(for_linker), &out_dir.join(alias))?;
    // An installed DLL lies with the programs.
    let places = [folder.join(&for_loader), folder.join("../bin").join(&for_loader)];
    let loaded = places.into_iter().find(|path| path.exists()).unwrap_or(folder.join(for_linker));
    provide(&loaded, &out_dir.join(for_loader))?;
    println!("cargo:rustc-link-lib=dylib=kvsift");
    Ok(())
}

fn is_msvc() -> bool {
    env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|name| name == "msvc")
}

fn link() -> Result<()> {
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    let folder = match setting("KVSIFT_LIB_DIR").map(PathBuf::from).or_else(installed) {
        Some(folder) => folder,
        None => build(&out_dir).map_err(|error| {
            format!("pkg-config finds no kvsift {MAJOR}.{MINOR}, and building it failed: {error}")
        })?,
    };
    let folder = folder.canonicalize().map_err(|error| format!("{}: {error}", folder.display()))?;
    // MSVC's linker cannot take the static library's C++.
    let shared = env::var("CARGO_FEATURE_SHARED").is_ok() || is_msvc();
    match fs::read_to_string(folder.join("pkgconfig/kvsift-static.pc")) {
        Ok(pc) if !shared && folder.join("libkvsift.a").exists() => {
            link_static(&folder, &pc, &out_dir)?
        }
        _ => link_shared(&folder, &out_dir)?,
    }
    println!("cargo:rustc-link-search=native={}", out_dir.display());
    println!("cargo:lib_dir={}", folder.display());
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
