// Package pin ties a registry entry to the wheel, or the files, that its owner reviewed.
package pin

import (
	"archive/zip"
	"bufio"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/textproto"
	"os"
	"path"
	"regexp"
	"strings"
)

// These bound the work that a wheel can cause.
const (
	maxUnpackedBytes = 4 << 30
	maxMetadataBytes = 1 << 20
)

// wheel is an open archive.
type wheel struct {
	file          *os.File
	members       []*zip.File
	sha256        string
	distInfo      string // the directory that describes the package
	name, version string
}

func openWheel(location string) (*wheel, error) {
	if info, err := os.Stat(location); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a file; name the .whl that was installed", location)
	}
	file, err := os.Open(location)
	if err != nil {
		return nil, err
	}
	w := &wheel{file: file}
	if err := w.read(); err != nil {
		_ = file.Close()
		return nil, fmt.Errorf("%s is not a wheel: %w; build one with pip wheel --no-deps", location, err)
	}
	return w, nil
}

func (w *wheel) read() error {
	hash := sha256.New()
	size, err := io.Copy(hash, w.file)
	if err != nil {
		return err
	}
	w.sha256 = fmt.Sprintf("%x", hash.Sum(nil))
	archive, err := zip.NewReader(w.file, size)
	if err != nil {
		return err
	}
	var unpacked uint64
	for _, member := range archive.File {
		if strings.HasSuffix(member.Name, "/") {
			continue
		}
		if !fs.ValidPath(member.Name) {
			return fmt.Errorf("its member %q lies outside the installation", member.Name)
		}
		unpacked += min(member.UncompressedSize64, maxUnpackedBytes+1) // min prevents an overflow
		if unpacked > maxUnpackedBytes {
			return fmt.Errorf("it unpacks to more than %d bytes", maxUnpackedBytes)
		}
		w.members = append(w.members, member)
		if isMetadata, _ := path.Match("*.dist-info/METADATA", member.Name); isMetadata {
			if err := w.readMetadata(member); err != nil {
				return err
			}
		}
	}
	if w.name == "" || w.version == "" {
		return errors.New("it has no METADATA with a name and a version")
	}
	return nil
}

func (w *wheel) readMetadata(member *zip.File) error {
	if w.distInfo != "" {
		return errors.New("it describes more than one package")
	}
	contents, err := member.Open()
	if err != nil {
		return err
	}
	defer contents.Close()
	// The name and version come first, so a later line that is no header does no harm.
	header, _ := textproto.NewReader(bufio.NewReader(io.LimitReader(contents, maxMetadataBytes))).ReadMIMEHeader()
	w.distInfo, w.name, w.version = path.Dir(member.Name), header.Get("Name"), header.Get("Version")
	return nil
}

var separators = regexp.MustCompile(`[-_.]+`)

// normalizedName is a package's name as Python's packaging compares it.
func normalizedName(name string) string {
	return separators.ReplaceAllString(strings.ToLower(name), "-")
}
