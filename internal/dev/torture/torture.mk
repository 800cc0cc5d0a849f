# The long forms of the fault sweep and the real kills. They print their counts.
# Most of a trial is spent waiting for a process, so more run at once than there are cores.
TORTURE = cd internal/dev/torture && go test -long -timeout 2h -parallel 6 -seed $(or $(SEED),1)

.PHONY: torture-sweep torture-kills torture-charging

torture: torture-sweep torture-kills torture-charging

torture-sweep: bubblewrap
	$(TORTURE) -skip RealKills

torture-kills: bubblewrap
	$(TORTURE) -run RealKills

torture-charging:
	go test ./internal/workflow/charge -v -run MonthsOfEvenings -timeout 1h -long -seed $(or $(SEED),1)
