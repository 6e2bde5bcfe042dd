# The counterparts of the paper's Figures 2 to 8, as OUT/figure2.png and so on. See docs/paper.md.
#
#     make -f experiments/Makefile MIDDLEBURY=data/middlebury2001
#
# Do not use -j: the figures show times. BUDGET is the seconds that each compared method may train for.
MRFLEARN ?= mrflearn
MIDDLEBURY ?= data/middlebury2001
OUT ?= runs/paper
BUDGET ?= 30

FREE_V = --set model.constraint=none
COMPARE = $(MRFLEARN) compare --force --set train.max_seconds=$(BUDGET) --set train.epochs=1000000 -o $(@D)

.PHONY: all
all: $(patsubst %,$(OUT)/figure%.png,2 3 4 5a 5b 6-sawtooth 6-poster 6-bull 7 8)

$(OUT)/denoise/report.html:
	$(MRFLEARN) run denoise $(FREE_V) --resume -o $(@D)

$(OUT)/stereo/report.html:
	$(MRFLEARN) run stereo-paper --data $(MIDDLEBURY) --resume -o $(@D)

$(OUT)/denoise-methods/comparison.csv:
	$(COMPARE) denoise $(FREE_V) --snapshots 4 --vary train.method=adaptive,subgradient,dlpw,solved-subgradient

$(OUT)/stereo-decompositions/comparison.csv:
	$(COMPARE) stereo-paper --data $(MIDDLEBURY) --set 'data.test=[venus]' --set train.method=subgradient \
		--vary train.decomposition=rows-columns,single

$(OUT)/pn-potts-methods/comparison.csv:
	$(COMPARE) pn-potts --snapshots 0 --vary train.method=adaptive,subgradient

$(OUT)/figure2.png: $(OUT)/denoise/report.html
	cp $(<D)/figures/weights.png $@

$(OUT)/figure3.png: $(OUT)/denoise-methods/comparison.csv
	cp $(<D)/comparison.png $@

$(OUT)/figure4.png: $(OUT)/denoise-methods/comparison.csv
	cp $(<D)/adaptive/figures/snapshots.png $@

$(OUT)/figure5a.png: $(OUT)/stereo/report.html
	cp $(<D)/figures/weights.png $@

$(OUT)/figure5b.png: $(OUT)/stereo-decompositions/comparison.csv
	cp $(<D)/comparison.png $@

$(OUT)/figure6-%.png: $(OUT)/stereo/report.html
	cp $(<D)/figures/sample-$*.png $@

$(OUT)/figure7.png: $(OUT)/stereo-decompositions/comparison.csv
	cp $(<D)/rows-columns/figures/snapshots.png $@

$(OUT)/figure8.png: $(OUT)/pn-potts-methods/comparison.csv
	cp $(<D)/comparison.png $@
