// JAX's random bits: the Threefry-2x32 hash with 20 rounds (Salmon et al. 2011).

// Inputs: the key's two words and the counter's two words, each of shape [count].
// Outputs: the hash's two words.
void threefry(const Array* in, const Array* out) {
  constexpr int kTurns[8] = {13, 15, 26, 6, 17, 29, 16, 24};
  for_vectors(out[0].shape[0], [&](Index at, Index count) COVEY_LAMBDA {
    auto word = [&](int i) COVEY_LAMBDA { return (Bits)load((float*)in[i] + at, count); };
    Bits key[3] = {word(0), word(1)};
    key[2] = key[0] ^ key[1] ^ 0x1BD11BDA;
    Bits x = word(2) + key[0], y = word(3) + key[1];
    COVEY_UNROLL
    for (uint32_t group = 1; group <= 5; ++group) {
      COVEY_UNROLL
      for (int round = 0; round < 4; ++round) {
        int turn = kTurns[(4 * (group - 1) + round) % 8];
        x += y;
        y = (y << turn | y >> (32 - turn)) ^ x;
      }
      x += key[group % 3];
      y += key[(group + 1) % 3] + group;
    }
    store((float*)out[0] + at, (Vector)x, count);
    store((float*)out[1] + at, (Vector)y, count);
  });
}
