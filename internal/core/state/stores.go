package state

import (
	"errors"
	"fmt"
	"sync/atomic"
	"syscall"

	"github.com/host-authority/host-authority/internal/base/heldfs"
	"github.com/host-authority/host-authority/internal/base/hostpath"
	"github.com/host-authority/host-authority/internal/core/settings"
	"github.com/host-authority/host-authority/internal/wire/refusal"
)

// The entries of the data directory, and the empty directory that masks them.
const (
	TessieDir     = "tessie-authority"
	AuthorityDir  = "authority"
	WorkspacesDir = "workspaces"
	MaskDir       = ".agent-empty"
)

// Stores is the directories that the authority holds open for its whole life.
type Stores struct {
	Data       *heldfs.Dir
	Tessie     *heldfs.Dir // the policy and the command journal
	Mask       *heldfs.Dir // always empty
	Authority  *heldfs.Dir // the database, the event log and the lock
	Workspaces *heldfs.Dir

	ipc             atomic.Pointer[heldfs.Dir]
	expectsDatabase bool
}

// OpenStores makes what was never provisioned and refuses what is unsafe. It
// repairs nothing: a loosened store may already have been read or changed. It
// makes a lost store anew only with acceptLoss; call FinishAcceptingLoss then.
func OpenStores(config *settings.Settings, acceptLoss bool) (*Stores, error) {
	s := &Stores{}
	if err := s.open(config, acceptLoss); err != nil {
		s.Close()
		return nil, refusal.Storage.Wrap(err)
	}
	return s, nil
}

func (s *Stores) open(config *settings.Settings, acceptLoss bool) (err error) {
	if s.Data, err = heldfs.Ensure(config.DataDir); err != nil {
		return err
	}
	if !acceptLoss {
		if s.expectsDatabase, err = checkForLoss(s.Data); err != nil {
			return err
		}
	}
	if s.Tessie, err = s.Data.EnsureDir(TessieDir, 0o700); err != nil {
		return err
	}
	if s.Authority, err = s.Data.EnsureDir(AuthorityDir, 0o700); err != nil {
		return err
	}
	if err = s.Verify(); err != nil {
		return err
	}
	// A store that was just made anew is empty, and so still counts as lost until this file exists.
	if acceptLoss {
		if err = s.Authority.Replace(acceptingLossFile, nil); err != nil {
			return err
		}
	}
	// The mask must be born with its mode: a crash before a chmod would leave
	// one that every later start refuses.
	umask := syscall.Umask(0o022)
	s.Mask, err = s.Tessie.EnsureDir(MaskDir, 0o555)
	syscall.Umask(umask)
	if err != nil {
		return err
	}
	if s.Workspaces, err = s.Data.EnsureDir(WorkspacesDir, 0o700); err != nil {
		return err
	}
	root, err := heldfs.Ensure(config.IPCDir)
	if err != nil { // a revocation must be stored all the same
		unusable := fmt.Errorf("the IPC directory %s is unusable: %w", config.IPCDir, err)
		s.ipc.Store(heldfs.Unopened(config.IPCDir, unusable))
	} else if err = s.holdIPC(root); err != nil {
		return err
	}
	// An earlier start may have made these and died before it synced them.
	return errors.Join(s.VerifyMask(), s.Data.Sync(), s.Tessie.Sync()) // check: sync-store-names, sync-mask-name
}

// IPC is the root of the groups' directories. It may be unusable; see VerifyIPC.
func (s *Stores) IPC() *heldfs.Dir { return s.ipc.Load() }

// VerifyIPC checks that the IPC root was opened and is still in place.
func (s *Stores) VerifyIPC() error {
	_, err := s.IPC().Attached()
	return refusal.Storage.Wrap(err)
}

// OpenIPC holds the directory at path as the IPC root, making it if need be.
// Unlike a store it holds nothing that cannot be made again.
func (s *Stores) OpenIPC(path string) error {
	root, err := heldfs.Ensure(path)
	if err != nil {
		return err
	}
	return s.holdIPC(root)
}

func (s *Stores) holdIPC(root *heldfs.Dir) error {
	for _, private := range []*heldfs.Dir{s.Tessie, s.Authority, s.Workspaces} {
		if hostpath.Within(private.Path(), root.Path()) || hostpath.Within(root.Path(), private.Path()) {
			root.Close()
			return fmt.Errorf("the IPC directory %s overlaps %s; set AUTHORITY_IPC_DIR to a directory of its own",
				root.Path(), private.Path())
		}
	}
	if earlier := s.ipc.Swap(root); earlier != nil {
		earlier.Close()
	}
	return nil
}

// Verify checks that both private stores are still in place, ours and 0700.
func (s *Stores) Verify() error {
	return refusal.Storage.Wrap(errors.Join(s.Tessie.Verify(0o700), s.Authority.Verify(0o700)))
}

// VerifyMask checks that the mask is in place, ours, 0555 and empty.
func (s *Stores) VerifyMask() error {
	if err := s.Mask.Verify(0o555); err != nil {
		return refusal.Storage.Wrap(err)
	}
	names, err := s.Mask.Names()
	if len(names) > 0 {
		err = fmt.Errorf("%s: %w: it must be empty, and holds %q", s.Mask.Path(), heldfs.ErrUnsafe, names[0])
	}
	return refusal.Storage.Wrap(err)
}

// Close lets go of the directories.
func (s *Stores) Close() {
	for _, dir := range []*heldfs.Dir{s.Data, s.Tessie, s.Mask, s.Authority, s.Workspaces, s.IPC()} {
		if dir != nil {
			dir.Close()
		}
	}
}
