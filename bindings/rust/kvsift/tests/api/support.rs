use kvsift::*;

pub const DIM: usize = 64;

pub fn context() -> Context {
    Context::new(ContextOptions { threads: 1, ..Default::default() }).unwrap()
}

pub fn cache_of(context: &Context, layers: &[Layer]) -> Cache {
    Cache::new(context, layers, CacheOptions { max_tokens: 4096, ..Default::default() }).unwrap()
}

/// One head, in fib4, with an index.
pub fn indexed_layer() -> Layer<'static> {
    Layer { index: Some("fib1"), ..Layer::new(1, DIM) }
}

pub fn filled(cache: &Cache, tokens: usize) -> Sequence {
    let mut sequence = cache.sequence().unwrap();
    let (keys, values) = (noise(1, &[tokens, 1, DIM]), noise(2, &[tokens, 1, DIM]));
    sequence.append(0, keys.view(), Some(values.view())).unwrap();
    sequence
}

/// What the last token's query makes of a sequence.
pub fn answer(sequence: &Sequence) -> Vec<f32> {
    let (query, mut output) = (noise(3, &[1, 1, DIM]), zeros(&[1, 1, DIM]));
    let step = AttendRows::queries(query.view());
    sequence.shared_batch().attend(0, step, Default::default(), output.out()).unwrap();
    output.data
}

pub struct Array<T> {
    pub data: Vec<T>,
    shape: Vec<usize>,
}

impl<T: Element> Array<T> {
    pub fn view(&self) -> Tensor<'_> {
        Tensor::new(&self.data, &self.shape).unwrap()
    }

    pub fn out(&mut self) -> TensorMut<'_> {
        TensorMut::new(&mut self.data, &self.shape).unwrap()
    }
}

pub fn array<T: Element>(data: &[T], shape: &[usize]) -> Array<T> {
    Array { data: data.to_vec(), shape: shape.to_vec() }
}

pub fn zeros<T: Element + Default>(shape: &[usize]) -> Array<T> {
    array(&vec![T::default(); shape.iter().product()], shape)
}

pub fn floats(shape: &[usize]) -> Array<f32> {
    zeros(shape)
}

/// Uniform in [-1, 1). A smaller shape gives the start of a larger one's numbers.
pub fn noise(seed: u32, shape: &[usize]) -> Array<f32> {
    let mut state = seed.wrapping_mul(2654435761);
    let mut result = floats(shape);
    result.data.fill_with(|| {
        state = state.wrapping_mul(1664525).wrapping_add(1013904223);
        (state >> 8) as f32 / 8388608.0 - 1.0
    });
    result
}

pub fn dot(a: &[f32], b: &[f32]) -> f64 {
    a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}

/// One query over the listed tokens of one head, in f64.
pub fn reference(query: &[f32], keys: &[f32], values: &[f32], tokens: &[usize]) -> Vec<f32> {
    let weight = |token: usize| (dot(query, &keys[token * DIM..]) / (DIM as f64).sqrt()).exp();
    let weights: Vec<f64> = tokens.iter().map(|&token| weight(token)).collect();
    let channel = |c: usize| {
        let terms = tokens.iter().zip(&weights).map(|(t, w)| w * f64::from(values[t * DIM + c]));
        (terms.sum::<f64>() / weights.iter().sum::<f64>()) as f32
    };
    (0..DIM).map(channel).collect()
}

/// Bounds the relative L2 error.
#[track_caller]
pub fn assert_near(found: &[f32], expected: &[f32], bound: f64) {
    assert_eq!(found.len(), expected.len());
    let difference: Vec<f32> = found.iter().zip(expected).map(|(a, b)| a - b).collect();
    let error = (dot(&difference, &difference) / dot(expected, expected)).sqrt();
    assert!(error <= bound, "the error is {error}");
}

#[track_caller]
pub fn assert_fails<T>(result: Result<T>, code: Code, words: &str) {
    let error = result.err().expect("the call should fail");
    assert_eq!(error.code(), code, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}
