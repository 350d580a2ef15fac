# A baseline for kws: the keyword is joined to one embedding of the whole video.
base: kws

kws: {network: {join: video}}
