package policy

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/sys/unix"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/jsondoc"
	"github.com/host-authority/host-authority/internal/wire/operation"
)

// blank is what a Draft starts from where no policy is installed.
const blank = `{
  "schema_version": 2,
  "owner_chats": [],
  "control_chats": [],
  "read_chats": [],
  "vehicle_selection": "non_archived",
  "vehicles": [],
  "default_vehicle": null,
  "low_battery_percent": null
}
`

// Draft is the text of a valid policy. A change replaces only the values that it
// must, so every other byte stays as the owner wrote it.
type Draft struct {
	// Policy is what the text says now.
	*Policy
	// IsNew reports that no policy was installed.
	IsNew bool
	// EnrollmentEnded reports that SetRole took the owner role from the enrolled chat.
	EnrollmentEnded bool
	// Overwritten reports that the disk was full, so Edit may have kept no copy.
	Overwritten bool

	text []byte
	// revokes is set once a chat's role has been lowered.
	revokes bool
}

// ReadDraft returns the policy in store or, if there is none, one that gives no
// chat a role and admits every vehicle that is not archived.
func ReadDraft(store *heldfs.Dir) (*Draft, error) {
	saved, _, err := store.Read(FileName, privateFile)
	d := &Draft{IsNew: errors.Is(err, fs.ErrNotExist)}
	if d.IsNew {
		saved, err = []byte(blank), nil
	}
	if err == nil {
		d.Policy, err = Parse(saved)
	}
	if err != nil {
		return nil, fmt.Errorf("the installed policy has a fault; correct it with authority policy install:\n%w", err)
	}
	d.text, err = jsondoc.Text(saved)
	return d, err
}

// Text is the policy as JSON.
func (d *Draft) Text() []byte { return d.text }

// Edit installs what change makes of the policy, unless that is the same text.
// keep is as for Install. A change that lowers a role works on a full disk too.
func Edit(store, keep *heldfs.Dir, change func(*Draft) error) error {
	lock, err := lockEdits(store)
	if err != nil {
		return err
	}
	defer lock.Close()
	d, err := ReadDraft(store)
	if err != nil {
		return err
	}
	before := d.text
	switch err := change(d); {
	case err != nil, bytes.Equal(d.text, before) && d.IsNew:
		return err
	case bytes.Equal(d.text, before): // an earlier try may have made the change, and failed to sync it
		return syncInstalled(store) // check: sync-unchanged-policy
	}
	_, err = install(store, keep, d.text)
	// check: role-revoked-on-full-disk
	if d.revokes && (errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)) {
		d.Overwritten = true
		return overwrite(store, d.text)
	}
	return err
}

// lockEdits has commands take turns, so that a grant cannot undo a revocation made meanwhile.
// It locks the directory itself, since a full disk may have no room for a lock file.
func lockEdits(store *heldfs.Dir) (*heldfs.Dir, error) {
	lock, err := heldfs.Open(store.Path()) // a lock belongs to one opening, and ends with it
	if err != nil {
		return nil, err
	}
	// check: policy-edits-take-turns
	if err := lock.Control("lock", func(fd int) error { return unix.Flock(fd, unix.LOCK_EX) }); err != nil {
		lock.Close()
		return nil, err
	}
	return lock, nil
}

// SetRole leaves the chat in the list of that role alone, or in none for NoRole.
// Only an owner can be enrolled, so a lesser role also ends the chat's enrollment.
func (d *Draft) SetRole(jid string, role operation.Role) error {
	d.revokes = d.revokes || role < d.Roles[jid]
	text := d.text
	for listed := operation.Read; listed <= operation.Owner; listed++ {
		name := listed.String() + "_chats"
		start, end := locate(text, name)
		var chats []string
		if err := json.Unmarshal(text[start:end], &chats); err != nil {
			return err
		}
		switch present := slices.Contains(chats, jid); {
		case present && listed != role:
			text = replace(text, name, slices.DeleteFunc(chats, func(chat string) bool { return chat == jid }))
		case !present && listed == role:
			text = replace(text, name, append(chats, jid))
		}
	}
	if d.Enrollment != nil && d.Enrollment.OwnerChat == jid && role != operation.Owner {
		text, d.EnrollmentEnded = replace(text, "charge_automation", nil), true
	}
	return d.accept(text)
}

// List makes the policy admit these vehicles and no others.
func (d *Draft) List(vehicles []Vehicle, defaultAlias *string) error {
	text := replace(d.text, "vehicle_selection", "explicit")
	text = replace(text, "vehicles", vehicles)
	return d.accept(replace(text, "default_vehicle", defaultAlias))
}

func (d *Draft) accept(text []byte) error {
	p, err := Parse(text)
	if err == nil {
		d.Policy, d.text = p, text
	}
	return err
}

// locate finds the value of a top-level member, which a valid policy is sure to have.
func locate(text []byte, name string) (start, end int) {
	decoder := jsontext.NewDecoder(bytes.NewReader(text))
	_, _ = decoder.ReadToken()
	for decoder.PeekKind() == jsontext.KindString {
		key, _ := decoder.ReadToken()
		found := key.String() == name
		if value, _ := decoder.ReadValue(); found {
			end = int(decoder.InputOffset())
			return end - len(value), end
		}
	}
	return 0, 0
}

// replace returns new text. A value that cannot be encoded leaves text that Parse refuses.
func replace(text []byte, name string, value any) []byte {
	encoded, _ := json.Marshal(value, jsontext.SpaceAfterColon(true), jsontext.SpaceAfterComma(true))
	start, end := locate(text, name)
	return slices.Concat(text[:start], encoded, text[end:])
}
