// Activations, and the exponential that they share with the softmaxes.

constexpr float LOG2_E = 1.4426950409f;

// Within 2 units in the last place. The library's functions spend most of their instructions on subnormal numbers.
DEVICE float two_to_the(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE float sigmoid(float x) { return reciprocal(1 + two_to_the(x * -LOG2_E)); }

// SiLU is h + h tanh(h), where h is half of its input. The compiler halves the weights, so these are given h.
// tanh.approx errs by up to 2^-11, which is float16's own rounding, and too much for float32.
template <class Real> DEVICE float silu(float h, int) {
    if constexpr (sizeof(Real) == 4) return 2 * h * reciprocal(1 + two_to_the(h * (-2 * LOG2_E)));
    float tanh;
    asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(h));
    return fmaf(h, tanh, h);
}

template <class Real> DEVICE float relu(float x, int) { return fmaxf(x, 0); }

template <class Real> DEVICE float hardsigmoid(float x, int) { return __saturatef(fmaf(x, 1.f / 6, 0.5f)); }
