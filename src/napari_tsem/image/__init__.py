"""Operations on one image: resizing, morphology and resampling."""
