use kvsift::*;

use crate::support::*;

#[test]
fn the_sides_of_live_slots_are_sealed_apart() -> Result<()> {
    let format = PageFormat::new(&context(), indexed_layer(), Default::default())?;
    let (mut k, mut v) = (noise(1, &[1, 64, 1, DIM]), noise(2, &[1, 64, 1, DIM]));
    (k.data[0], v.data[0]) = (f32::NAN, f32::NAN);
    let (keys, values) = (Some(k.view()), Some(v.view()));
    let shape = [1, format.info()?.sealed_page_bytes];
    let (mut whole, mut apart) = (zeros::<u8>(&shape), zeros::<u8>(&shape));
    let options = |sides| SealOptions { sides, live_slots: Some(&[!1]), threads: 1 };
    format.seal_with(keys, values, &[0], &[0], options(SealSides::Both), whole.out())?;
    format.seal_with(None, values, &[0], &[0], options(SealSides::Values), apart.out())?;
    format.seal_with(keys, None, &[0], &[0], options(SealSides::Keys), apart.out())?;
    assert_eq!(apart.data, whole.data);
    let mut read = floats(&[64, 1, DIM]);
    format.read(whole.view(), &[0], None, Some(read.out()))?;
    assert_near(&read.data[DIM..], &v.data[DIM..], 0.12);

    let short = SealOptions { live_slots: Some(&[]), ..Default::default() };
    let refused = format.seal_with(keys, values, &[0], &[0], short, whole.out());
    assert_fails(refused, Code::InvalidArgument, "live_slots");
    Ok(())
}
