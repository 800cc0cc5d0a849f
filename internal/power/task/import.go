package task

import (
	"cmp"
	"errors"
	"slices"

	"github.com/host-authority/host-authority/internal/core/audit"
	"github.com/host-authority/host-authority/internal/core/group"
	"github.com/host-authority/host-authority/internal/core/state"
	"github.com/host-authority/host-authority/internal/wire/refusal"
	"github.com/host-authority/host-authority/internal/wire/schedule"
)

// Foreign is a task of another scheduler.
type Foreign struct {
	Task // without a Group or an AuthorTier
	// JID, if given, must be the chat that Folder is registered to.
	Folder, JID string
	Tier        string
}

// Imported is what became of one Foreign, or would.
type Imported struct {
	// Repeat is set if its id was imported before, and Refusal if it cannot be.
	Repeat  bool
	Refusal error
	// Held is why a row that is stored can never run.
	Held error
	// Historical marks a form that is kept but can no longer be given.
	Historical bool
	// Due marks a task that runs as soon as a runner connects.
	Due bool
}

// ImportOptions can make an import a dry run.
type ImportOptions struct {
	DryRun bool
	// Planned has the JID of each folder that a dry run takes to be registered.
	Planned map[string]string
}

var errDryRun = errors.New("a dry run stores nothing")

// Import stores each row as it is, and holds one that cannot run. An id imports
// once, ever, so importing again does not bring back a task that was cancelled or has run.
func (s *Scheduler) Import(rows []Foreign, options ImportOptions) ([]Imported, error) {
	results := make([]Imported, len(rows))
	s.mu.Lock()
	defer s.mu.Unlock()
	err := s.transact(func(b *batch) error {
		for i := range rows {
			result, err := b.importRow(&rows[i], options)
			if isFault(err) {
				return err
			}
			result.Refusal = err
			results[i] = result
		}
		if options.DryRun {
			return errDryRun
		}
		return nil
	})
	if err != nil && !errors.Is(err, errDryRun) {
		return nil, err
	}
	if !options.DryRun && s.gate.CheckOn() == nil {
		_ = s.core.DB.Read(s.findHeld) // for doctor; if this fails, the next start finds them
	}
	return results, nil
}

func (b *batch) importRow(row *Foreign, options ImportOptions) (result Imported, err error) {
	_, result.Repeat, err = state.Value[int](b.Tx, "SELECT 1 FROM imported_tasks WHERE id = ?", row.ID)
	if result.Repeat || err != nil {
		return result, err
	}
	t := new(row.Task)
	if t.Group, err = b.importGroup(row, options); err != nil {
		return result, err
	}
	if t.AuthorTier, err = group.ParseTier(row.Tier); err != nil {
		return result, refusal.InvalidRequest.Errorf("the author's %w", err)
	}
	if t.AuthorTier == t.Group.Tier {
		t.addAuthor(t.Group)
	}
	if result.Held = t.checkRunnable(); result.Held != nil {
		t.hold() // check: held-import-never-runs
	}
	if err := b.checkImportable(t); err != nil {
		return Imported{}, err
	}
	if t.Status == Completed {
		t.spentUntil = t.due()
	}
	if _, err := b.Exec("INSERT INTO imported_tasks VALUES (?)", t.ID); err != nil {
		return result, err
	}
	b.addEffect(t, audit.Event{Kind: audit.KindTask, Action: "import", By: audit.ByOwner})
	if options.DryRun {
		b.resize(t, t.size()) // counts toward the limits; its group may not be in the database yet
	} else {
		err = b.save(t)
	}
	_, notCurrent := schedule.Parse(t.Type, t.Value, t.Zone)
	result.Historical = result.Held == nil && (notCurrent != nil || t.Status == Cancelled)
	result.Due = t.Status == Active && !t.due().IsZero() && !t.due().After(b.now)
	return result, err
}

func (b *batch) importGroup(row *Foreign, options ImportOptions) (*group.Group, error) {
	g := b.core.Groups.ByFolder(row.Folder)
	if jid, planned := options.Planned[row.Folder]; g == nil && planned && options.DryRun {
		g = &group.Group{Folder: row.Folder, JID: jid}
	}
	switch {
	case g == nil:
		return nil, refusal.UnknownGroup.Errorf("no group is registered for folder %.64q", row.Folder)
	case row.JID != "" && row.JID != g.JID:
		return nil, refusal.UnknownGroup.Errorf("it is for the chat %.256q, but folder %s is registered to %s",
			row.JID, g.Folder, g.JID)
	}
	return g, nil
}

var storedStatuses = []Status{Active, Paused, Completed, Cancelled}

// checkRunnable says why the scheduler cannot keep an imported task's time or hand it out.
func (t *Task) checkRunnable() error {
	if !slices.Contains(storedStatuses, t.Status) {
		return refusal.InvalidRequest.Errorf("status %.40q is not active, paused, completed or cancelled", t.Status)
	}
	if _, err := schedule.ParseRetained(t.Type, t.Value, t.Zone); err != nil {
		return err
	}
	if t.NextRun != "" && t.due().IsZero() {
		return refusal.InvalidRequest.Errorf("next run %.64q is not an RFC 3339 time in the years 1000 to 9998",
			t.NextRun)
	}
	if err := t.check(); err != nil {
		return err
	}
	if t.NextRun == "" && (t.Status == Active || t.Status == Paused) { // check: undated-import-is-held
		return refusal.InvalidRequest.Errorf("it has no due time, and is held until its schedule is updated")
	}
	return nil
}

// hold takes away an imported task's due time, so that it stays in the snapshots and
// never runs. Its other values are kept, unless one could not be stored or shown.
func (t *Task) hold() {
	if !t.due().IsZero() || t.Zone == schedule.Local { // a change of zone would replace even an unreadable one
		t.NextRun = ""
	}
	if !slices.Contains(storedStatuses, t.Status) {
		t.Status = Cancelled
	}
	for _, value := range []*string{&t.Type, &t.Value, &t.Zone, &t.Context, &t.NextRun, &t.Continuation} {
		if !isName(*value) {
			*value = ""
		}
	}
}

// checkImportable is checkStorable, but lets a held task lack a prompt or a context mode.
func (b *batch) checkImportable(t *Task) error {
	completed := *t
	completed.Prompt, completed.Context = cmp.Or(t.Prompt, "?"), IsolatedContext
	return b.checkStorable(&completed)
}
