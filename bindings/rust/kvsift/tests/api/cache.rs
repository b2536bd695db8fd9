use kvsift::*;

use crate::support::*;

fn decoded(sequence: &Sequence) -> Result<(Vec<f32>, Vec<f32>)> {
    let shape = [sequence.length(0)?, 1, DIM];
    let (mut keys, mut values) = (floats(&shape), floats(&shape));
    sequence.read(0, 0, Some(keys.out()), Some(values.out()))?;
    Ok((keys.data, values.data))
}

#[test]
fn a_batch_attends_to_what_each_sequence_holds() -> Result<()> {
    let cache = cache_of(&context(), &[indexed_layer()]);
    let mut sequences = [filled(&cache, 300), filled(&cache, 20)];
    let [q, k, v] = [4, 5, 6].map(|seed| noise(seed, &[2, 1, DIM]));
    let mut output = floats(&[2, 1, DIM]);
    let mut batch = Batch::new(&mut sequences).with_offsets(&[0, 1, 2]);
    batch.attend(
        0,
        AttendRows::new(q.view(), k.view(), v.view()),
        Default::default(),
        output.out(),
    )?;
    for (row, length) in [(0, 301), (1, 21)] {
        let (keys, values) = decoded(&sequences[row])?;
        let span = row * DIM..(row + 1) * DIM;
        let expected = reference(&q.data[span.clone()], &keys, &values, &Vec::from_iter(0..length));
        assert_near(&output.data[span], &expected, 0.015);
    }
    Ok(())
}

#[test]
fn a_sparse_call_reports_the_draw_that_gives_its_output() -> Result<()> {
    let mut sequence = filled(&cache_of(&context(), &[indexed_layer()]), 704);
    let (query, mut output) = (noise(3, &[1, 1, DIM]), floats(&[1, 1, DIM]));
    let (mut dense, mut read) = (array(&[true], &[1]), zeros::<i32>(&[1, 1]));
    let (mut drawn, mut chances) = (zeros::<i32>(&[1, 1, 101]), floats(&[1, 1, 101]));
    let mut share = floats(&[1, 1]);
    let sparse = SparseOptions {
        always: true,
        dense: Some(dense.out()),
        tokens_read: Some(read.out()),
        sampled_share: Some(share.out()),
        positions: Some(drawn.out()),
        probabilities: Some(chances.out()),
        ..SparseOptions::new(Budget::Tokens(100))
    };
    let step = AttendRows::queries(query.view());
    sequence.attend_sparse(0, step, Default::default(), sparse, output.out())?;
    assert!(!dense.data[0] && share.data[0] > 0.1 && share.data[0] < 1.0);

    let coded = sequence.index(0)?.info()?.coded;
    let exact = (0..704).filter(|token| !coded.contains(token)).map(|token| (token as i32, 0.0));
    let sampled = drawn.data.iter().zip(&chances.data).filter(|(&token, _)| token >= 0);
    let (tokens, bias): (Vec<i32>, Vec<f32>) =
        sampled.map(|(&t, p)| (t, -p.ln())).chain(exact).unzip();
    assert_eq!(read.data[0] as usize, tokens.len());
    let shape = [1, 1, tokens.len()];
    let (tokens, bias) = (Tensor::new(&tokens, &shape)?, Tensor::new(&bias, &shape)?);
    let mut listed = floats(&[1, 1, DIM]);
    sequence.batch().attend_positions(
        0,
        step,
        Default::default(),
        tokens,
        Some(bias),
        listed.out(),
    )?;
    assert_near(&listed.data, &output.data, 0.015);
    Ok(())
}

#[test]
fn reserving_forking_truncating_and_dropping_are_accounted_for() -> Result<()> {
    let cache = cache_of(&context(), &[indexed_layer()]);
    let mut sequence = filled(&cache, 300);
    let held = cache.usage()?;
    assert_eq!((held.unsealed_pages + held.sealed_pages, held.sequences), (5, 1));
    let cost = sequence.shared_batch().reserve_cost(&[500])?;
    sequence.reserve(500)?;
    assert_eq!(cache.usage()?.bytes_free, held.bytes_free - cost);
    sequence.truncate(290)?;
    let fork = sequence.fork()?;
    assert_eq!((fork.extent(0)?, cache.usage()?.bytes_used), (0..290, held.bytes_used));
    drop((sequence, fork));
    assert_eq!(cache.usage()?.bytes_used, 0);
    Ok(())
}

#[test]
fn layers_and_options_reach_the_cache() -> Result<()> {
    let latent = Layer { value_dim: 32, values_in_keys: true, window: 100, ..Layer::new(2, DIM) };
    // So many that their descriptors do not fit on the stack.
    let mut layers = vec![indexed_layer(); 100];
    layers.extend([latent, Layer { source_layer: Some(100), ..Default::default() }]);
    let options = CacheOptions {
        budget_bytes: 1 << 20,
        recent_tokens: Some(0),
        max_rollback: Some(0),
        ..Default::default()
    };
    let cache = Cache::new(&context(), &layers, options)?;
    let info = cache.layer_info(101)?;
    assert_eq!((info.kv_heads, info.key_dim, info.value_dim, info.window), (2, DIM, 32, 100));
    assert!(info.kernel.contains("fib4") && info.sealed_page_bytes < info.unsealed_page_bytes);
    let _sequence = filled(&cache, 2 * PAGE_TOKENS);
    let usage = cache.usage()?;
    assert_eq!((usage.sealed_pages, usage.bytes_used + usage.bytes_free), (1, 1 << 20));
    Ok(())
}

#[test]
fn a_published_prefix_serves_only_the_same_prompt() -> Result<()> {
    let cache = cache_of(&context(), &[indexed_layer()]);
    let ids = Vec::from_iter(0..300);
    let contents = [Content { first: 200, count: 10, hash: [1; 32] }];
    let prompt = Prompt { token_ids: &ids, model: "m", contents: &contents, ..Default::default() };
    let first = filled(&cache, 300);
    assert_eq!(first.publish(&prompt)?, 300);
    let (second, length) = cache.find_prefix(&prompt)?;
    assert_eq!((length, answer(&second)), (300, answer(&first)));
    assert_eq!(cache.prefix_length(&Prompt { salt: "s", ..prompt })?, 0);
    assert_eq!(cache.prefix_length(&Prompt { adapter: "a", ..prompt })?, 0);
    let other_image = [Content { hash: [2; 32], ..contents[0] }];
    assert!(cache.prefix_length(&Prompt { contents: &other_image, ..prompt })? <= 200);
    drop((first, second));
    let usage = cache.prefix_usage()?;
    assert_eq!((usage.prefixes, usage.lookups, usage.tokens_found), (1, 1, 300));
    assert!((1..=usage.bytes_evictable).contains(&cache.evict_prefixes(1)?));
    cache.clear_prefixes()?;
    assert_eq!(cache.usage()?.bytes_used, 0);
    Ok(())
}

#[test]
fn a_shift_turns_the_keys_that_it_moves() -> Result<()> {
    // 64 positions make half a turn.
    let rope = Rope { frequencies: &[std::f64::consts::PI / 64.0; DIM / 2], ..Rope::default() };
    let layer = Layer { rope: Some(rope), window: 400, keep_first: 4, ..indexed_layer() };
    let cache = cache_of(&context(), &[layer]);
    assert_eq!(cache.layer_info(0)?.keep_first, 4);
    let mut sequence = filled(&cache, 300);
    let mut expected = decoded(&sequence)?.0;
    assert_eq!(sequence.shift(4, 10)?, 64);
    expected.drain(64 * DIM..128 * DIM);
    expected[64 * DIM..].iter_mut().for_each(|key| *key = -*key);
    assert_near(&decoded(&sequence)?.0, &expected, 1e-5);
    assert!(sequence.shift(64, 200).unwrap_err().to_string().contains("past the end"));
    Ok(())
}

#[test]
fn a_batch_is_undone_or_goes_on_without_the_request_that_failed() -> Result<()> {
    let cache = cache_of(&context(), &[indexed_layer()]);
    let (mut good, mut bad) = (filled(&cache, 191), filled(&cache, 191));
    let (before, used) = (answer(&bad), cache.usage()?.bytes_used);
    let (rows, mut spoilt) = (noise(4, &[2, 1, DIM]), noise(4, &[2, 1, DIM]));
    spoilt.data[DIM] = f32::NAN;
    let mut batch = Batch::new([&mut good, &mut bad]).with_offsets(&[0, 1, 2]);
    let cost = batch.begin_cost(&[2, 2])?;
    batch.begin(&[2, 2])?;
    assert_eq!(cache.usage()?.bytes_used, used + cost);
    batch.append(0, rows.view(), Some(rows.view()))?;
    let failure = batch.append(0, spoilt.view(), Some(rows.view())).unwrap_err();
    batch.remove(failure.sequence().unwrap()).undo()?;
    batch.finish()?;
    assert_eq!((good.length(0)?, bad.length(0)?, answer(&bad)), (192, 191, before));

    let limits = StepOptions { max_batch: 2, max_keys: 200, undoable: true, ..Default::default() };
    let (stream, mut batch) = (Stream::new(&context())?, Batch::new([&mut good, &mut bad]));
    Step::new(&cache, limits)?.run(&mut batch, &stream, |mut layers| {
        let failure = layers.append(0, spoilt.view(), Some(rows.view())).unwrap_err();
        layers.undo(failure.sequence().unwrap())?;
        layers.append(0, spoilt.view(), Some(rows.view()))
    })?;
    assert_eq!((good.length(0)?, bad.length(0)?), (193, 191));
    Ok(())
}
