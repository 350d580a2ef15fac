# An ablation of kws: the decoder writes the keyword's letters, and not its phonemes.
base: kws

kws: {network: {keywords: {target: letters}}}
