package sandbox

var CgroupRoom = cgroupRoom
