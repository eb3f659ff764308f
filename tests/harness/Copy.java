// Drives jGlobus. Arguments: a directory with a file "source", and the port of a server, and those that it is
// to send to.
import org.globus.ftp.*;

GridFTPClient open(String port, boolean extended) throws Exception {
    GridFTPClient client = new GridFTPClient("localhost", Integer.parseInt(port));
    client.authenticate(null);
    client.setType(Session.TYPE_IMAGE);
    client.setProtectionBufferSize(16384);
    if (extended) {
        client.setMode(GridFTPSession.MODE_EBLOCK);
        client.setOptions(new RetrieveOptions(3));
    }
    return client;
}

FileRandomIO local(String path) throws Exception {
    return new FileRandomIO(new RandomAccessFile(path, "rw"));
}

void main(String[] words) throws Exception {
    String here = words[0], source = here + "/source";
    GridFTPClient client = open(words[1], false);
    client.setPassiveMode(true);
    client.put(new File(source), here + "/up", false);
    client.setPassiveMode(true);
    client.get(source, new File(here + "/down"));
    client.setPassiveMode(true);
    for (Object entry : client.mlsd(here))
        IO.println("listed " + ((MlsxEntry) entry).getFileName());
    IO.println("size " + client.getSize(source));
    IO.println("md5 " + client.checksum(ChecksumAlgorithm.MD5, 0, -1, source));
    client.close();

    client = open(words[1], true);
    if (Boolean.getBoolean("bare"))
        client.setDataChannelAuthentication(DataChannelAuthentication.NONE);
    client.setPassiveMode(false);
    client.extendedGet(source, client.getSize(source), local(here + "/down-e"), null);
    client.setPassiveMode(true);
    client.extendedPut(here + "/up-e", local(source), null);
    client.close();

    for (int i = 2; i < words.length; i++) {
        GridFTPClient from = open(words[1], true), to = open(words[i], true);
        from.setActive(to.setPassive());
        from.extendedTransfer(source, to, here + "/third-" + (i - 2), null);
        from.close();
        to.close();
    }
    System.exit(0);
}
