use kvsift::*;

use crate::support::*;

#[test]
fn a_codec_round_trips() -> Result<()> {
    let codec = Codec::new(&context(), "fib4", DIM, Default::default())?;
    let info = codec.info()?;
    assert_eq!((info.dim, info.record_bytes, info.block_size, info.codewords), (DIM, 34, 2, 256));
    assert_eq!(codec.codebook().map(<[f32]>::len), Some(512));
    assert_eq!(Codec::new(&context(), "f16", DIM, Default::default())?.codebook(), None);
    let (vectors, mut records) = (noise(1, &[8, DIM]), zeros::<u8>(&[8, 34]));
    let (mut back, mut rotated) = (floats(&[8, DIM]), floats(&[8, DIM]));
    codec.encode(vectors.view(), records.out())?;
    codec.decode(records.view(), back.out())?;
    assert_near(&back.data, &vectors.data, 0.12);
    codec.rotate(vectors.view(), rotated.out())?;
    codec.unrotate(rotated.view(), back.out())?;
    assert_ne!(rotated.data, vectors.data);
    assert_near(&back.data, &vectors.data, 1e-5);
    Ok(())
}

#[test]
fn a_search_finds_a_key_and_its_value() -> Result<()> {
    let (keys, values) = (noise(1, &[200, 2, DIM]), noise(2, &[200, 2, 8]));
    let options = IndexOptions { format: Some("fib4"), layer: 7, ..Default::default() };
    let head = Index::new(&context(), keys.view(), Some(values.view()), options)?.select_head(1)?;
    let info = head.info()?;
    assert_eq!((info.tokens, info.heads, info.first_head, info.layer), (200, 1, 1, 7));
    let key = Tensor::new(&keys.data[85 * DIM..86 * DIM], &[1, 1, DIM])?;
    let query = head.prepare(key, Scoring::Gram)?;
    let (mut found, mut best) = (zeros::<i64>(&[1, 1, 2]), floats(&[1, 1, 2]));
    let (mut chosen, mut scores) = (floats(&[1, 1, 2, 8]), floats(&[1, 1, 200]));
    head.search(&query, Some(&[1]), found.out(), Some(best.out()), Some(chosen.out()))?;
    head.scores(&query, scores.out())?;
    assert_eq!((&*found.data, best.data[0]), (&[42, -1][..], scores.data[42]));
    assert_eq!(chosen.data[..8], values.data[85 * 8..86 * 8]);
    let short = head.search(&query, Some(&[]), found.out(), None, None);
    assert_fails(short, Code::InvalidArgument, "head_k has 0");
    Ok(())
}

#[test]
fn an_entry_decodes_with_the_index_s_codec() -> Result<()> {
    let keys = noise(1, &[100, 1, DIM]);
    let options = IndexOptions { format: Some("fib4"), no_centring: true, ..Default::default() };
    let index = Index::new(&context(), keys.view(), None, options)?;
    let codec = index.codec()?;
    let codebook = codec.codebook().unwrap();
    let (mut codes, mut scale) = (zeros::<i32>(&[1, 1, DIM / 2]), floats(&[1, 1]));
    let mut mean = noise(1, &[1, 1, DIM]);
    index.read(5, Some(codes.out()), Some(scale.out()), Some(mean.out()))?;
    assert_eq!(mean.data, [0.0; DIM]);
    let words = codes.data.iter().flat_map(|&code| &codebook[2 * code as usize..][..2]);
    let (rotated, mut key) = (Vec::from_iter(words.map(|x| x * scale.data[0])), floats(&[1, DIM]));
    codec.unrotate(Tensor::new(&rotated, &[1, DIM])?, key.out())?;
    assert_near(&key.data, &keys.data[5 * DIM..6 * DIM], 0.15);

    let mut gram = floats(&[256, 256]);
    index.gram(gram.out())?;
    let row = Vec::from_iter(codebook.chunks(2).map(|word| dot(word, &codebook[..2]) as f32));
    assert_near(&gram.data[..256], &row, 1e-5);
    Ok(())
}
