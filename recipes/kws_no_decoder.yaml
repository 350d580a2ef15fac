# An ablation of kws: only spotting trains the keyword encoder.
base: kws

kws: {network: {keywords: {target: null}}}
