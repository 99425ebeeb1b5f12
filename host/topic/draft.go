package topic

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sluice-gateway/sluice/host/store"
)

// draft is the next commit of a log. It is decided just before it is made, since only then is the order of concurrent
// writers known.
type draft struct {
	tree    *Tree
	millis  int64
	stored  int // the number of topics, or -1 until it is needed
	records []store.Record
	latest  map[string]int // each topic's last, in records
	created []string       // what it has put into Tree.creating
	markers map[*store.Origin]*store.Origin
}

func (d *draft) decide(batch []*request) (err error) {
	d.tree.deciding.Lock()
	defer d.tree.deciding.Unlock()
	d.millis, d.stored = time.Now().UnixMilli(), -1
	for _, r := range batch {
		for r.taken, r.refused, r.outdated = 0, nil, nil; r.taken < len(r.updates); r.taken++ {
			if err := d.update(r); err != nil {
				return err
			} else if r.refused != nil {
				break
			}
		}
		for _, e := range r.doomed {
			if err := d.remove(e); err != nil {
				return err
			}
		}
	}
	return nil
}

// head gives a topic as the draft leaves it, and tells whether the draft has anything for it.
func (d *draft) head(path string) (h store.Head, drafted bool, err error) {
	i, drafted := d.latest[path]
	if !drafted {
		h, err = d.tree.store.Head(path)
	} else if !d.records[i].Origin.Removes() {
		h = d.records[i].Head
	}
	return h, drafted, err
}

// update takes a request's next update, or refuses it.
func (d *draft) update(r *request) error {
	u, w := &r.updates[r.taken], r.writer
	h, drafted, err := d.head(u.Path)
	if err != nil || u.Remove && h.Origin == nil {
		return err
	}
	record := store.Record{Lease: w.lease, Replaces: h.Sequence}
	if record.Path, record.Origin = u.Path, w.origins[0]; !u.Remove {
		record.Origin, record.Value = w.origins[u.Type], u.Value
	}
	if r.refused = d.admit(&record, h.Origin); r.refused != nil {
		return nil
	}
	if o := record.Origin; !o.TimeSeries {
		h.Order.Turn = cmp.Or(h.Order.Turn, h.Millis*int64(time.Millisecond))
		if h.Origin != nil && isOlder(&u.Order, &h.Order) {
			r.outdated = append(r.outdated, r.taken)
			return nil
		}
		// Without a lease, another host may be deciding about the same topic.
		record.Order, record.Conditional = u.Order, w.lease == nil && o.OrderBy != "" && !o.DontRetain && !drafted
	}
	d.add(record)
	return nil
}

// admit says why the tree has no place for a record, given its topic's origin if it has one.
func (d *draft) admit(r *store.Record, existing *store.Origin) error {
	t := d.tree
	if existing == nil {
		if d.stored < 0 {
			d.stored = t.store.Count()
		}
		switch rival := t.creating[r.Path]; {
		case rival != nil && rival.Log != r.Origin.Log:
			existing = rival
		case rival != nil:
			return nil
		case d.stored+len(t.creating) >= t.limits.Topics:
			return fmt.Errorf("topic %.80q would pass the limit of %d topics: raise host.limits.topics, use a coarser template, or set topicProperties.expireAfterMs", r.Path, t.limits.Topics)
		default:
			t.creating[r.Path], d.created = r.Origin, append(d.created, r.Path)
			return nil
		}
	}
	switch {
	case existing.Log != r.Origin.Log:
		return fmt.Errorf("topic %.80q was created by service %q with another persistence policy or retained range: use the same topicProperties or another path, or run `sluice topics PATH --remove`",
			r.Path, existing.Service)
	case existing.Type != r.Origin.Type && !r.Origin.Removes():
		return fmt.Errorf("topic %.80q has the type %s and this value is %s: set topicType, use another path, or run `sluice topics PATH --remove`",
			r.Path, existing.Type.Name(), r.Origin.Type.Name())
	}
	return nil
}

func (d *draft) remove(e store.Entry) error {
	h, drafted, err := d.head(e.Path)
	if err != nil || drafted || h.Origin == nil || h.Sequence != e.Sequence {
		return err
	}
	if d.markers == nil {
		d.markers = map[*store.Origin]*store.Origin{}
	}
	if d.markers[h.Origin] == nil {
		d.markers[h.Origin] = h.Origin.Marker()
	}
	record := store.Record{Conditional: !h.Origin.DontRetain, Replaces: h.Sequence}
	record.Path, record.Origin = e.Path, d.markers[h.Origin]
	d.add(record)
	return nil
}

func (d *draft) add(r store.Record) {
	r.Millis = d.millis
	d.latest[r.Path], d.records = len(d.records), append(d.records, r)
}

// clear follows the commit, whatever has become of it.
func (d *draft) clear() {
	if len(d.created) > 0 {
		d.tree.deciding.Lock()
		for _, path := range d.created {
			delete(d.tree.creating, path)
		}
		d.tree.deciding.Unlock()
	}
	clear(d.records)
	clear(d.latest)
	d.records, d.created, d.markers = d.records[:0], nil, nil
}
