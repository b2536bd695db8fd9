use kvsift::*;

use crate::support::*;

#[test]
fn every_mask_hides_the_right_keys() -> Result<()> {
    let context = context();
    let (q, k, v) = (noise(1, &[2, 1, DIM]), noise(2, &[12, 1, DIM]), noise(3, &[12, 1, DIM]));
    let marked = array(&Vec::from_iter((0..12).map(|key| key % 5 == 1)), &[1, 1, 12]);
    let (range, siblings) = (array(&[3, 6], &[1, 2]), array(&[true, false, false, true], &[2, 2]));
    let (mask, none) = (Some(marked.view()), AttendOptions::default);
    // The queries are at positions 10 and 11.
    for (options, row, visible) in [
        (AttendOptions { window: 2, naive: true, ..none() }, 0, vec![9, 10]),
        (AttendOptions { chunk: 4, not_causal: true, ..none() }, 0, vec![8, 9, 10, 11]),
        (
            AttendOptions { chunk: 4, window: 1, chunk_reveals: true, ..none() },
            0,
            vec![8, 9, 10, 11],
        ),
        (AttendOptions { key_ranges: Some(range.view()), splits: 2, ..none() }, 0, vec![3, 4, 5]),
        (AttendOptions { mask, deterministic: true, ..none() }, 0, vec![1, 6]),
        (AttendOptions { mask, window: 1, mask_reveals: true, ..none() }, 0, vec![1, 6, 10, 11]),
        (
            AttendOptions { mask: Some(siblings.view()), tree: true, window: 2, ..none() },
            1,
            vec![9, 11],
        ),
    ] {
        let mut output = floats(&[2, 1, DIM]);
        context.attention(q.view(), &Keys::new(k.view(), v.view()), options, output.out())?;
        let expected = reference(&q.data[row * DIM..][..DIM], &k.data, &v.data, &visible);
        assert_near(&output.data[row * DIM..][..DIM], &expected, 1e-5);
    }
    Ok(())
}

#[test]
fn a_page_table_hides_slots_and_turns_keys() -> Result<()> {
    let (q, k, v) = (noise(1, &[1, 1, DIM]), noise(2, &[1, 8, 1, DIM]), noise(3, &[1, 8, 1, DIM]));
    let (table, lengths) = (array(&[0], &[1, 1]), array(&[8], &[1]));
    let (masks, offsets) = (array(&[0b10_0110_i64], &[1, 1]), array(&[3_i32], &[1, 1]));
    // Three of these make a quarter turn.
    let frequencies = [std::f64::consts::FRAC_PI_6; 2];
    let mut turned = k.data.clone();
    for key in turned.chunks_mut(DIM) {
        (key[4], key[5], key[6], key[7]) = (-key[5], key[4], -key[7], key[6]);
    }
    let list = array(&[5, 0, 1], &[1, 1, 3]);
    for (positions, visible) in [(None, vec![1, 2, 5]), (Some(list.view()), vec![1, 5])] {
        let keys = Keys {
            page_table: Some(table.view()),
            lengths: Some(lengths.view()),
            slot_masks: Some(masks.view()),
            position_offsets: Some(offsets.view()),
            rope: Some(Rope { frequencies: &frequencies, start: 4, interleaved: true }),
            positions,
            ..Keys::new(k.view(), v.view())
        };
        let options = AttendOptions { threads: 1, ..Default::default() };
        let mut output = floats(&[1, 1, DIM]);
        context().attention(q.view(), &keys, options, output.out())?;
        assert_near(&output.data, &reference(&q.data, &turned, &v.data, &visible), 1e-5);
    }
    Ok(())
}

#[test]
fn narrow_and_strided_views_need_no_copy() -> Result<()> {
    let context = context();
    // 1, 2, 3 and 4 in each type, as a matrix whose rows are three elements apart.
    let bf16 = Bf16::from_bits(&[0x3f80, 0x4000, 0, 0x4040, 0x4080]);
    let f16 = F16::from_bits(&[0x3c00, 0x4000, 0, 0x4200, 0x4400]);
    let x = Tensor::new(&[1.0_f32, 10.0], &[2])?;
    let mut y = floats(&[2]);
    context.gemv(Tensor::strided(bf16, &[2, 2], &[3, 1])?, x, y.out())?;
    context.gemv_accumulate(Tensor::strided(f16, &[2, 2], &[3, 1])?, x, y.out())?;
    assert_eq!(y.data, [42.0, 86.0]);

    // Two sequences of one key each, whose fp8 values of 1 and 2 are scaled by 3.
    let stored = Tensor::new(Fp8::from_bits(&[0x38, 0x40]), &[2, 1, 1])?;
    let (offsets, three) = (array(&[0_i64, 1, 2], &[3]), array(&[3.0_f32], &[1]));
    let offsets = Some(offsets.view());
    let keys = Keys { offsets, value_scales: Some(three.view()), ..Keys::new(stored, stored) };
    let (queries, mut bits) = (floats(&[2, 1, 1]), [0; 2]);
    let output = TensorMut::new(Bf16::from_bits_mut(&mut bits), &[2, 1, 1])?;
    let rows = QueryRows { queries: queries.view(), offsets };
    context.attention(rows, &keys, Default::default(), output)?;
    assert_eq!(bits, [0x4040, 0x40c0]);
    Ok(())
}

#[test]
fn rows_choose_their_adapters_and_lengths() -> Result<()> {
    let (context, one) = (context(), array(&[1.0_f32], &[1, 1]));
    let adapter = |alpha: i32| Adapter { a: one.view(), b: one.view(), alpha: alpha.into() };
    let (ids, x) = (array(&[199, NO_ADAPTER, 3], &[3]), array(&[1.0_f32; 3], &[3, 1]));
    let mut y = floats(&[3, 1]);
    context.lora(&Vec::from_iter((0..200).map(adapter)), Some(ids.view()), x.view(), y.out())?;
    assert_eq!(y.data, [199.0, 0.0, 3.0]);

    let (scores, lengths) = (array(&[1.0_f32, 5.0, 9.0], &[1, 3]), array(&[2], &[1]));
    let (mut indices, mut values) = (zeros::<i32>(&[1, 2]), floats(&[1, 2]));
    context.top_k(scores.view(), Some(lengths.view()), indices.out(), Some(values.out()))?;
    assert_eq!((indices.data, values.data), (vec![1, 0], vec![5.0, 1.0]));
    Ok(())
}

#[test]
fn the_caller_s_sealed_pages_are_attended_as_they_decode() -> Result<()> {
    let context = context();
    let format = PageFormat::new(&context, indexed_layer(), Default::default())?;
    let (k, v) = (noise(1, &[2, 64, 1, DIM]), noise(2, &[2, 64, 1, DIM]));
    let mut sealed = zeros::<u8>(&[2, format.info()?.sealed_page_bytes]);
    format.seal(k.view(), Some(v.view()), &[0, 1], &[1, 0], sealed.out())?;
    let (mut keys, mut values) = (floats(&[128, 1, DIM]), floats(&[128, 1, DIM]));
    format.read(sealed.view(), &[1, 0], Some(keys.out()), Some(values.out()))?;
    assert_near(&keys.data, &k.data, 0.12);

    let (table, lengths) = (array(&[SEALED_PAGE + 1, SEALED_PAGE], &[1, 2]), array(&[128], &[1]));
    let paged = Keys {
        page_table: Some(table.view()),
        lengths: Some(lengths.view()),
        format: Some(&format),
        sealed: Some(sealed.view()),
        ..Keys::new(k.view(), v.view())
    };
    let (q, mut output) = (noise(3, &[1, 1, DIM]), floats(&[1, 1, DIM]));
    context.attention(q.view(), &paged, Default::default(), output.out())?;
    let expected = reference(&q.data, &keys.data, &values.data, &Vec::from_iter(0..128));
    assert_near(&output.data, &expected, 0.015);

    let mut drawn = zeros::<i32>(&[1, 1, 11]);
    let sparse = SparseOptions {
        rule: SparseRule::TopK,
        always: true,
        positions: Some(drawn.out()),
        ..SparseOptions::new(Budget::Tokens(10))
    };
    context.attention_sparse(q.view(), &paged, Default::default(), sparse, output.out())?;
    let tokens = Vec::from_iter(drawn.data.iter().filter_map(|&token| token.try_into().ok()));
    assert_eq!(tokens.len(), 10);
    assert_near(&output.data, &reference(&q.data, &keys.data, &values.data, &tokens), 0.015);
    Ok(())
}

#[test]
fn pinned_memory_is_read_as_the_cpus() -> Result<()> {
    let (context, matrix, x) = (context(), [1f32, 2., 3., 4.], array(&[1f32, 10.], &[2]));
    for kind in [DeviceType::CudaHost, DeviceType::HipHost] {
        let (data, device, mut y) = (matrix.as_ptr().cast(), Device { kind, id: 0 }, floats(&[2]));
        // SAFETY: the matrix outlives the call.
        let pinned = unsafe { Tensor::from_raw_parts(data, device, DType::F32, &[2, 2], None) }?;
        context.gemv(pinned, x.view(), y.out())?;
        assert_eq!(y.data, [21., 43.]);
    }
    assert!(host_memory()? > 1 << 20);
    Ok(())
}

#[test]
fn outlier_channels_need_divisors_and_then_spare_the_others() -> Result<()> {
    let context = context();
    let (mut k, v) = (noise(1, &[1, 64, 1, DIM]), noise(2, &[1, 64, 1, DIM]));
    k.data.iter_mut().step_by(DIM).for_each(|value| *value *= 100.0);
    let plain = PageFormat::new(&context, indexed_layer(), Default::default())?;
    let mut sealed = zeros::<u8>(&[1, plain.info()?.sealed_page_bytes]);
    let refused = plain.seal(k.view(), Some(v.view()), &[0], &[0], sealed.out());
    assert_fails(refused, Code::InvalidArgument, "kvs_pages_fit_divisors");

    let rows = Tensor::new(&k.data, &[64, 1, DIM])?;
    let divisors = plain.fit_divisors(rows)?;
    let format =
        PageFormat::with_divisors(&context, indexed_layer(), Default::default(), &divisors)?;
    format.seal(k.view(), Some(v.view()), &[0], &[0], sealed.out())?;
    let mut keys = floats(&[64, 1, DIM]);
    format.read(sealed.view(), &[0], Some(keys.out()), None)?;
    let others = |all: &[f32]| Vec::from_iter(all.chunks(DIM).flat_map(|key| key[1..].to_vec()));
    assert_near(&others(&keys.data), &others(&k.data), 0.12);

    for found in [divisors, Index::new(&context, rows, None, Default::default())?.divisors()?] {
        assert!(found[0] > 20.0);
        assert_eq!(found[1..], [1.0; DIM - 1]);
    }
    Ok(())
}

#[test]
fn a_prompt_runs_in_int8() -> Result<()> {
    let (context, precision) = (context(), Precision::Int8);
    let (q, k, v) = (noise(1, &[1, 96, DIM]), noise(2, &[400, 1, DIM]), noise(3, &[400, 1, DIM]));
    let (keys, mut output) = (Keys::new(k.view(), v.view()), floats(&[1, 96, DIM]));
    let options = AttendOptions { precision, splits: 1, ..Default::default() };
    context.attention(q.view(), &keys, options, output.out())?;
    let expected = reference(&q.data[..DIM], &k.data, &v.data, &Vec::from_iter(0..400));
    assert_near(&output.data[..DIM], &expected, 0.03);

    let shape = PlanShape {
        max_batch: 1,
        max_keys: 400,
        q_heads: 96,
        kv_heads: 1,
        key_dim: DIM,
        keys: "f32",
        splits: 1,
        precision,
        ..Default::default()
    };
    let (plan, mut planned) = (Plan::new(&context.device_info()?, shape)?, floats(&[1, 96, DIM]));
    let mut memory = zeros::<u8>(&[plan.info()?.workspace_bytes]);
    plan.run(&context, q.view(), &keys, Default::default(), memory.out(), planned.out())?;
    assert_eq!(planned.data, output.data);
    let exact = AttendOptions { splits: 1, ..Default::default() };
    context.attention(q.view(), &keys, exact, output.out())?;
    assert_ne!(planned.data, output.data);
    Ok(())
}
