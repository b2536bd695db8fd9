use std::ops::ControlFlow;
use std::panic::{catch_unwind, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use kvsift::*;

use crate::support::*;

fn scratch(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

#[test]
fn a_sequence_comes_back_with_its_labels() -> Result<()> {
    let cache = cache_of(&context(), &[indexed_layer()]);
    let (sequence, path) = (filled(&cache, 300), scratch("sequence"));
    let labels = || SaveOptions {
        model: "m",
        adapter: "a",
        metadata: &[("user", "é")],
        token_ids: &[7, 8],
        ..Default::default()
    };
    sequence.save(&path, labels())?;
    assert_eq!(std::fs::read(&path).unwrap(), sequence.to_bytes(labels())?);
    let file = File::open(&path)?;
    let info = file.info()?;
    assert_eq!((info.kind, info.tokens, &*info.metadata["user"]), (FileKind::Sequence, 300, "é"));
    assert_eq!((&*info.model, &*info.adapter, file.token_ids()?), ("m", "a", vec![7, 8]));
    assert_fails(cache.load(&file, Default::default()), Code::FailedPrecondition, "model");
    let loaded =
        cache.load(&file, LoadOptions { model: "m", adapter: "a", ..Default::default() })?;
    assert_eq!(answer(&loaded), answer(&sequence));
    assert_fails(File::open(scratch("absent")), Code::NotFound, "absent");
    Ok(())
}

#[test]
fn an_index_comes_back_and_damage_is_found() -> Result<()> {
    let (context, path) = (context(), scratch("index"));
    let index = Index::new(&context, noise(1, &[200, 1, DIM]).view(), None, Default::default())?;
    index.save(&path, Default::default())?;
    let loaded = Index::load(&context, &File::open(&path)?, Default::default())?;
    let mut bytes = loaded.to_bytes(Default::default())?;
    assert_eq!(bytes, std::fs::read(&path).unwrap());
    assert_eq!(File::from_bytes(&bytes)?.token_ids()?, []);
    *bytes.last_mut().unwrap() ^= 1;
    assert_fails(File::from_bytes(&bytes).and_then(|file| file.verify(None)), Code::DataLoss, "");
    assert_fails(File::from_bytes(&[]), Code::DataLoss, "");
    Ok(())
}

#[test]
fn progress_is_heard_and_can_cancel_or_panic() -> Result<()> {
    let cache = cache_of(&context(), &[indexed_layer()]);
    let bytes = filled(&cache, 300).to_bytes(Default::default())?;
    let file = File::from_bytes(&bytes)?;
    let mut last = (0, 0);
    file.verify(Some(&mut |done, total| {
        last = (done, total);
        ControlFlow::Continue(())
    }))?;
    assert!(last.0 > 0 && last.0 == last.1);

    let load = |progress: &mut dyn FnMut(usize, usize) -> ControlFlow<()>| {
        cache.load(&file, LoadOptions { progress: Some(progress), ..Default::default() })
    };
    assert_fails(load(&mut |_, _| ControlFlow::Break(())), Code::Cancelled, "");
    let panicked = catch_unwind(AssertUnwindSafe(|| load(&mut |_, _| panic!("from progress"))));
    assert_eq!(panicked.unwrap_err().downcast_ref(), Some(&"from progress"));
    assert_eq!(cache.usage()?.bytes_used, 0);
    Ok(())
}

#[test]
fn a_profile_comes_back() -> Result<()> {
    let path = scratch("profile.json");
    let layer = ProfileLayer {
        value_dim: 32,
        keys: "fib5".into(),
        budget_share: 0.05,
        ..ProfileLayer::new(2, 64)
    };
    let mut profile = Profile { model: "é".into(), layers: vec![Some(layer), None] };
    profile.save(&path)?;
    assert_eq!(Profile::load(&path)?, profile);

    profile.layers[1] = Some(ProfileLayer { keys: "fib7".into(), ..ProfileLayer::new(2, 64) });
    assert_fails(profile.save(&path), Code::InvalidArgument, "layer 1: keys");
    std::fs::write(&path, "{").unwrap();
    assert_fails(Profile::load(&path), Code::DataLoss, "profile.json");
    Ok(())
}

#[test]
fn a_request_is_preempted_and_moved_to_a_cache_made_from_its_file() -> Result<()> {
    let cache = cache_of(&context(), &[indexed_layer()]);
    let prefix = filled(&cache, 640);
    let (before, mut request) = (cache.usage()?.bytes_used, prefix.fork()?);
    let rows = noise(9, &[100, 1, DIM]);
    request.append(0, rows.view(), Some(rows.view()))?;
    let (expected, own) = (answer(&request), request.private_bytes()?);
    let bytes = request.to_bytes(SaveOptions { start: 640, ..Default::default() })?;
    drop(request);
    let file = File::from_bytes(&bytes)?;
    assert_eq!((file.info()?.start, file.info()?.page_bytes), (640, own));
    assert_fails(cache.load(&file, Default::default()), Code::FailedPrecondition, "partial");
    let mut request =
        cache.load(&file, LoadOptions { onto: Some(&prefix), ..Default::default() })?;

    let other = Cache::from_file(&context(), &file, Default::default())?;
    assert_eq!(other.layer_info(0)?.index, "fib1");
    request.move_to(&other, Default::default())?;
    assert_eq!((cache.usage()?.bytes_used, answer(&request)), (before, expected));
    request.move_to(&cache, MoveOptions { onto: Some(&prefix), ..Default::default() })?;
    assert_eq!(cache.usage()?.bytes_used, before + own);
    Ok(())
}
