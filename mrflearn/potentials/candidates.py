from mrflearn.potentials.unary import CandidateFeatures as CandidateFeatures
