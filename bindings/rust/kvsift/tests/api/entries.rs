use kvsift::*;

use crate::support::*;

#[test]
fn a_transform_norms_and_turns() -> Result<()> {
    let (vector, mut output) = (array(&[2.0_f32; 4], &[1, 1, 4]), floats(&[1, 1, 4]));
    let (position, quarter) = (array(&[1], &[1]), array(&[std::f32::consts::FRAC_PI_2], &[1]));
    let rope = Transform { norm: true, frequencies: Some(quarter.view()), ..Default::default() };
    context().transform(vector.view(), Some(position.view()), &rope, output.out())?;
    assert_near(&output.data, &[1.0, 1.0, -1.0, 1.0], 1e-5);
    let hadamard = Transform { hadamard: true, ..Default::default() };
    context().transform(vector.view(), None, &hadamard, output.out())?;
    assert_near(&output.data, &[4.0, 0.0, 0.0, 0.0], 1e-5);
    Ok(())
}

#[test]
fn a_cache_and_the_caller_s_pages_agree() -> Result<()> {
    let context = context();
    let layer = |ratio, window| Layer { ratio, window, keys: Some("f32"), ..Layer::new(1, DIM) };
    let mut sequence = cache_of(&context, &[layer(1, 8), layer(4, 0)]).sequence()?;
    let (values, gates) = (noise(1, &[40, 2 * DIM]), noise(2, &[40, 2 * DIM]));
    let (bias, latents) = (noise(3, &[4, 2 * DIM]), noise(4, &[1, 40, DIM]));
    let tokens =
        CompressorRows { values: values.view(), gates: gates.view(), bias: Some(bias.view()) };
    let norm = Transform { norm: true, ..Default::default() };
    let (earlier, last) = latents.data.split_at(39 * DIM);
    let mut batch = sequence.batch();
    batch.compress(1, tokens, &norm)?;
    batch.append(0, Tensor::new(earlier, &[39, 1, DIM])?, None)?;

    let (mut pages, mut state) = (floats(&[1, 10, DIM]), floats(&[1, 8, 4 * DIM]));
    let (table, zero) = (array(&[0], &[1, 1]), array(&[0], &[1]));
    let open = OpenWindows { ratio: 4, state: state.out(), state_ids: None, lengths: zero.view() };
    context.compress(tokens, None, &norm, open, EntryPages::new(pages.out(), table.view()))?;
    let entries = EntryPages::new(pages.view(), table.view());

    let (q, weights) = (noise(5, &[1, 1, DIM]), array(&[1.0_f32], &[1, 1]));
    let (base, cutoff, position) = (array(&[9], &[1]), array(&[10], &[1]), array(&[39], &[1]));
    let rows = IndexerRows::new(q.view(), weights.view());
    let placed = IndexerRows { base: Some(base.view()), cutoff: Some(cutoff.view()), ..rows };
    let (mut cached, mut own) = (floats(&[1, 20]), floats(&[1, 20]));
    batch.indexer_scores(1, &rows, cached.out())?;
    context.indexer_scores(&placed, None, &entries, own.out())?;
    let score = |entry: &[f32]| dot(entry, &q.data).max(0.0) as f32;
    assert_near(&own.data[..9], &Vec::from_iter(pages.data.chunks(DIM).take(9).map(score)), 1e-5);
    assert_eq!(cached.data, own.data);

    let (mut chosen, mut also) = (zeros::<i32>(&[1, 3]), zeros::<i32>(&[1, 3]));
    batch.indexer_top_k(1, &rows, chosen.out(), None)?;
    context.indexer_top_k(&placed, None, &entries, also.out(), None)?;
    assert_eq!(chosen.data, also.data);

    let options = || LatentOptions { indices: Some(chosen.view()), ..Default::default() };
    let (mut cached, mut own) = (floats(&[1, 1, DIM]), floats(&[1, 1, DIM]));
    let layers = LatentLayers { window: Some(0), entries: Some(1) };
    let last = Some(Tensor::new(last, &[1, DIM])?);
    batch.attend_latent(layers, q.view(), last, options(), cached.out())?;
    let keys = LatentKeys {
        latents: Some(EntryPages::new(latents.view(), table.view())),
        window: 8,
        positions: Some(position.view()),
        entries: Some(entries),
        cutoff: None,
    };
    context.attention_latent(q.view(), None, &keys, options(), own.out())?;
    let all = [latents.data, pages.data].concat();
    let seen = Vec::from_iter((32..40).chain(chosen.data.iter().map(|&entry| 40 + entry as usize)));
    assert_near(&cached.data, &reference(&q.data, &all, &all, &seen), 1e-5);
    assert_near(&own.data, &cached.data, 1e-5);
    Ok(())
}

#[test]
fn a_step_gives_what_a_batch_gives() -> Result<()> {
    let layer = |ratio| Layer { ratio, keys: Some("f32"), ..Layer::new(1, DIM) };
    let cache = cache_of(&context(), &[layer(1), layer(4)]);
    let (raw, q, weights) = (noise(1, &[9, 2 * DIM]), noise(2, &[9, 1, DIM]), noise(3, &[9, 1]));
    let tokens = CompressorRows { values: raw.view(), gates: raw.view(), bias: None };
    let rows = IndexerRows::new(q.view(), weights.view());
    let both = LatentLayers { window: Some(0), entries: Some(1) };
    let outputs = || (floats(&[9, 4]), zeros::<i32>(&[9, 2]), floats(&[9, 1, DIM]));
    let (mut stepped, mut plain, mut sequence) = (outputs(), outputs(), cache.sequence()?);
    let limits = StepOptions { max_batch: 1, max_queries: 9, max_keys: 9, ..Default::default() };
    let mut batch = sequence.batch().with_offsets(&[0, 9]);
    Step::new(&cache, limits)?.run(&mut batch, &Stream::new(&context())?, |mut layers| {
        layers.append(0, q.view(), None)?;
        layers.compress(1, tokens, &Transform::default())?;
        layers.indexer_scores(1, &rows, stepped.0.out())?;
        layers.indexer_top_k(1, &rows, stepped.1.out(), None)?;
        layers.attend_latent(both, q.view(), Default::default(), stepped.2.out())
    })?;
    batch.indexer_scores(1, &rows, plain.0.out())?;
    batch.indexer_top_k(1, &rows, plain.1.out(), None)?;
    batch.attend_latent(both, q.view(), None, Default::default(), plain.2.out())?;
    assert_eq!((stepped.0.data, stepped.1.data), (plain.0.data, plain.1.data));
    assert_eq!(stepped.2.data, plain.2.data);
    Ok(())
}
