package snapshot

import "slices"

// shelf is one folder's rows, oldest first, laid end to end as they are
// written. A change encodes one row, however many there are.
type shelf struct {
	encoded []byte
	rows    []shelved
}

type shelved struct {
	id   string
	size int
}

// find returns the row's index and its bytes' range, or the end if it is not there.
func (s *shelf) find(id string) (index, start, end int) {
	for i, row := range s.rows {
		if row.id == id {
			return i, start, start + row.size
		}
		start += row.size
	}
	return len(s.rows), start, start
}

func (s *shelf) add(row Row) {
	s.rows = append(s.rows, shelved{id: row.id, size: row.Size()})
	s.encoded = append(s.encoded, row.encoded...)
}

func (s *shelf) replace(row Row) {
	if index, start, end := s.find(row.id); index < len(s.rows) {
		s.rows[index].size = row.Size()
		s.encoded = slices.Replace(s.encoded, start, end, row.encoded...)
	}
}

func (s *shelf) remove(id string) {
	if index, start, end := s.find(id); index < len(s.rows) {
		s.rows = slices.Delete(s.rows, index, index+1)
		s.encoded = slices.Delete(s.encoded, start, end)
	}
	if len(s.encoded) < cap(s.encoded)/4 {
		s.encoded = slices.Clone(s.encoded)
	}
}
