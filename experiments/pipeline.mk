# Train, predict and score every spec in a folder, redoing only what is out of date.
#
#     make -f pipeline.mk [SPECS="a.yaml b.yaml"] [OUT=runs] [FLAGS="--threads 4"] [-j 2]
#
# To train again when data changes, name it in a makefile that includes this one:
#
#     runs/a/weights.npz: $(wildcard data/train/*/*)

MRFLEARN ?= mrflearn
SPECS ?= $(wildcard *.yaml)
OUT ?= runs
FLAGS ?=

NAMES := $(basename $(notdir $(SPECS)))
vpath %.yaml $(sort $(dir $(SPECS)))

.PHONY: all
all: $(NAMES:%=$(OUT)/%/report.html)

# Each target is the last file of its step, and is written whole or not at all, so Make should keep it.
.PRECIOUS: $(OUT)/%/weights.npz $(OUT)/%/.predicted $(OUT)/%/report.html

# --resume goes on with an interrupted run, and --force starts afresh if the spec or the data has changed.
# If neither has changed in a way that matters, the weights stay as they are and only need a new date.
$(OUT)/%/weights.npz: %.yaml
	$(MRFLEARN) train $< -o $(@D) --resume --force $(FLAGS)
	@touch $@

$(OUT)/%/.predicted: %.yaml $(OUT)/%/weights.npz
	$(MRFLEARN) infer $< -o $(@D) $(FLAGS)
	@touch $@

$(OUT)/%/report.html: %.yaml $(OUT)/%/.predicted
	$(MRFLEARN) evaluate $< -o $(@D) $(FLAGS)
